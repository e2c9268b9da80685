"""Beam search, for all environments at once."""

import torch
from torch import Tensor

from lzero_mhwa.config import PlanConfig
from lzero_mhwa.planning.world import NodesT, World


def beam_search(world: World[NodesT], roots: NodesT, config: PlanConfig, discount: float) -> Tensor:
    """Return the first action (E,) of the path with the best rewards plus final value."""
    nodes, q = roots, world.q_values(roots)  # (E, paths, actions)
    earned = torch.zeros_like(q[..., 0])
    weight = torch.ones_like(earned)  # The discount so far, times the chance of still playing.
    first_actions = None
    width = min(config.beam_width, int(q.isfinite().sum(-1).max()))
    for _ in range(config.horizon):
        best_q, actions = q.topk(width)  # (E, paths, width)
        # A game with fewer legal actions repeats its best one, on paths that cannot win.
        illegal = best_q.isinf()
        actions = actions.where(~illegal, actions[..., :1])
        step = world.step(nodes, actions)
        regret = config.regret_weight * (best_q[..., :1] - best_q)
        gain = weight[..., None] * (step.reward.view_as(best_q) - regret)
        earned = (earned[..., None] + gain.masked_fill(illegal, -torch.inf)).flatten(1)
        weight = weight.repeat_interleave(width, 1) * discount * (1 - step.end)
        q = world.q_values(step.nodes)

        score = earned + weight * q.amax(-1)
        kept = score.argsort(dim=1, descending=True, stable=True)[:, :width]
        if first_actions is None:
            first_actions = actions.flatten(1).gather(1, kept)
        else:
            first_actions = first_actions.gather(1, kept // width)
        nodes, q = step.nodes.select(kept), q.take_along_dim(kept[..., None], 1)
        earned, weight = earned.gather(1, kept), weight.gather(1, kept)
    assert first_actions is not None
    return first_actions[:, 0]
