"""Short runs of consecutive frames, on which tokenizers are fitted and judged."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.errors import MhwaError

_CLIP_FRAMES = 64


def sample_clips(
    dataset: Dataset, episodes: Sequence[int], frames: int, seed: int
) -> list[NDArray[np.uint8]]:
    """Draw clips that do not overlap, about `frames` frames in all, each (T, 84, 84)."""
    if not dataset.has_frames(episodes[0]):
        raise MhwaError(
            f"{dataset.path} has no frames; set tokenizer.path to its tokens' tokenizer"
        )
    steps = np.array([dataset.summaries[index].steps for index in episodes])
    first_clips = np.cumsum([0, *-(-steps // _CLIP_FRAMES)])
    wanted = int(np.ceil(first_clips[-1] * min(1, frames / steps.sum())))
    clips = []
    for clip in np.sort(np.random.default_rng(seed).choice(first_clips[-1], wanted, replace=False)):
        position = int(np.searchsorted(first_clips, clip, "right")) - 1
        start = (clip - first_clips[position]) * _CLIP_FRAMES
        clips.append(dataset.frames(episodes[position], start, start + _CLIP_FRAMES))
    return clips
