"""The part of a run's results that judges its tokenizer and its imagination."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_mhwa.analysis.drift import NoWindowsError, roll_out, unseen_episodes
from lzero_mhwa.analysis.pictures import encode_images, tile
from lzero_mhwa.data.clips import sample_clips
from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.files import write_bytes
from lzero_mhwa.run import RunFolder
from lzero_mhwa.tokenizer.quality import reconstruction_quality
from lzero_mhwa.trained import Trained

_FRAMES_SHOWN = 8


def study_world_model(
    trained: Trained, run: RunFolder, game: str, datasets: Sequence[Dataset]
) -> dict[str, Any]:
    """Return the figures, and leave the report's pictures in the run folder."""
    config, tokenizer = trained.config, trained.tokenizer
    episodes, _ = unseen_episodes(datasets, config.data.held_out_episodes)
    if not episodes:
        return {"tokenizer": None, "drift": None}
    frames_each = -(-4 * config.eval.drift_windows // len(episodes))
    clips = [
        clip
        for dataset, index in episodes
        for clip in sample_clips(dataset, [index], frames_each, config.seed)
    ]
    frames = np.concatenate(clips)
    shown = frames[np.linspace(0, len(frames) - 1, _FRAMES_SHOWN).astype(int)]
    pairs = np.stack([shown, tokenizer.decode(tokenizer.encode(shown))])
    write_bytes(run.picture(game, "reconstruction"), encode_images([tile(pairs)]))
    figures: dict[str, Any] = {"tokenizer": reconstruction_quality(tokenizer, clips)}
    try:
        rollouts = roll_out(trained, game, datasets)
    except NoWindowsError:
        return {**figures, "drift": None}
    write_bytes(run.picture(game, "drift"), encode_images([tile(rollouts.strip())]))
    return {**figures, "drift": rollouts.errors()}
