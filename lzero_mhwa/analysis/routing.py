"""Which experts each game uses."""

from collections.abc import Sequence

import torch

from lzero_mhwa.config import LossConfig
from lzero_mhwa.data.windows import Source, WindowSampler
from lzero_mhwa.learning.losses import count_choices
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import Trained

_WINDOWS_PER_PASS = 16


def expert_shares(
    trained: Trained, game: str, sources: Sequence[Source]
) -> list[list[float]] | None:
    """Each layer's shares of the router's choices, on the game's data; None without experts."""
    config, model = trained.config, trained.model
    if not (config.model.experts and config.model.routed):
        return None
    own = [source for source in sources if source.game == model.games.index(game)]
    sampler = WindowSampler(own, config.model.context_frames)
    windows = sampler.sample(config.eval.drift_windows, derive_seed(config.seed, "routing", game))
    windows, every_token = windows.to(trained.hardware.device), LossConfig()
    counts = torch.stack(
        [
            count_choices(
                model, windows.rows(slice(row, row + _WINDOWS_PER_PASS)), every_token, None
            )
            for row in range(0, len(windows.games), _WINDOWS_PER_PASS)
        ]
    ).sum(0)
    shares: list[list[float]] = (counts / counts.sum(1, keepdim=True)).tolist()
    return shares
