"""A look inside one episode, for the report: attention, and the prior beside the search."""

from contextlib import ExitStack, closing
from typing import Any

import torch
from torch import Tensor

from lzero_mhwa.lightzero.playing import env_class
from lzero_mhwa.lightzero.unizero.search import LatentAgent
from lzero_mhwa.lightzero.unizero.tasks import task_env_config
from lzero_mhwa.lightzero.unizero.trained import LatentTrained
from lzero_mhwa.model.attention import Attention
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.seeding import derive_seed

_STEPS_SHOWN = 100


def look_inside(trained: LatentTrained, task: str) -> dict[str, Any]:
    """`priors` and `visits` are (steps, actions). `attention` is over the last history."""
    config = trained.config
    agent, cfg = (
        LatentAgent(trained, task, Exploration()),
        task_env_config(config, task, config.env),
    )
    priors: list[list[float]] = []
    visits: list[list[float]] = []
    with closing(env_class(cfg)(cfg)) as env:
        env.seed(derive_seed(config.seed, "insight", task))
        obs, done = env.reset(), False
        while not done and len(priors) < max(_STEPS_SHOWN, config.plan.history):
            seen, mask = (torch.as_tensor(obs[key])[None] for key in ("observation", "action_mask"))
            chosen = agent.act(seen, mask, [0])
            priors.append(chosen.priors[0].tolist())
            visits.append((chosen.visits[0] / chosen.visits.sum()).tolist())
            obs, _, done, _ = env.step(chosen.actions[0])
    latents, actions, _ = agent.padded_histories([0])
    return {"priors": priors, "visits": visits, "attention": _attention(trained, latents, actions)}


@torch.inference_mode()
def _attention(trained: LatentTrained, latents: Tensor, actions: Tensor) -> dict[str, Any]:
    """Each layer's weights (queries, keys), averaged over its heads."""
    network, maps = trained.model.network, {}
    manager = network.backbone.manager
    stacks: dict[str, Any] = {
        "Manager": manager.blocks if manager else [],
        "Worker": network.backbone.worker,
    }
    names = {
        b.attention: f"{n} layer {i}"
        for n, blocks in stacks.items()
        for i, b in enumerate(blocks, 1)
    }

    def record(layer: Attention, inputs: tuple[Any, ...]) -> None:
        maps[names[layer]] = layer.weights(inputs[0])[0].mean(0).double().round(decimals=4).tolist()

    with ExitStack() as hooks:
        for layer in names:
            assert isinstance(layer, Attention)
            hooks.enter_context(layer.register_forward_pre_hook(record))
        network(latents, actions)
    return maps
