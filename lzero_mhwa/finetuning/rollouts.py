"""Windows that start in the data and go on in the model's imagination, as JOWA fine-tunes."""

import torch

from lzero_mhwa.data.windows import Windows
from lzero_mhwa.planning.beam import beam_search
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination
from lzero_mhwa.settings import plan_for_game
from lzero_mhwa.trained import Trained


def with_imagined_rows(windows: Windows, trained: Trained, update: int) -> Windows:
    """Let the agent play on from the first frames of some windows, once it is time to."""
    config = trained.config
    count = round(config.finetune.imagined_share * len(windows.games))
    if not count or update < config.finetune.imagine_after * config.train.updates:
        return windows
    given = max(config.model.context_frames - config.plan.horizon, 1)
    rows = windows.valid[:, given - 1].nonzero()[:count, 0]
    if not len(rows):
        return windows
    seeds = windows.rows(rows).to(trained.hardware.device)
    imagined = _play_on(seeds, given, trained).to(rows.device)
    return Windows(
        *(old.index_copy(0, rows, new) for old, new in zip(windows, imagined, strict=True))
    )


@torch.inference_mode()
def _play_on(windows: Windows, given: int, trained: Trained) -> Windows:
    config, model = trained.config, trained.model.eval()
    world = Imagination(model, config.acting_frames, config.plan.draft)
    plan = plan_for_game(config.plan, model.games[0])
    tokens, actions, rewards, terminal, valid, games, _ = (part.clone() for part in windows)
    frames = torch.full_like(games, given)
    nodes = world.start(History(tokens[:, :given], actions[:, :given], frames, games))
    playing = valid[:, 0].clone()
    for step in range(given - 1, actions.shape[1]):
        if config.eval.planner == "greedy":
            chosen = world.q_values(nodes)[:, 0].argmax(-1)
        else:
            chosen = beam_search(world, nodes, plan, config.loss.discount)
        outcome = world.step(nodes, chosen[:, None, None])
        valid[:, step] = playing
        tokens[:, step] = nodes.tokens[:, 0] * playing[:, None]
        actions[:, step] = chosen * playing
        rewards[:, step] = outcome.reward[:, 0].round() * playing
        terminal[:, step] = (outcome.end[:, 0] > 0.5) & playing
        nodes, playing = outcome.nodes, playing & ~terminal[:, step]
    return Windows(tokens, actions, rewards, terminal, valid, games, torch.zeros_like(playing))
