"""The token cache: a dataset's steps as one flat, memory-mapped array of records."""

import mmap
import os
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.constants import FRAME_TOKENS
from lzero_mhwa.data.episodes import Dataset, Episode
from lzero_mhwa.files import PARTIAL_SUFFIX, folder_lock
from lzero_mhwa.progress import progress_bar

FORMAT_VERSION = 1
MAX_STEPS_LEFT = 2**16 - 1
# Each record knows how its episode ends, so a window needs no index and one contiguous read.
STEP_RECORD = np.dtype(
    [
        ("tokens", "<u2", (FRAME_TOKENS,)),
        ("reward", "<f4"),
        ("steps_left", "<u2"),  # This step included; it saturates, far beyond any window.
        ("action", "u1"),
        ("terminated", "?"),  # Whether the episode, not this step, ends in a termination.
    ]
)


class FrameEncoder(Protocol):
    def encode(self, frames: NDArray[np.uint8]) -> NDArray[np.int64]: ...

    def fingerprint(self) -> str: ...


def step_records(episode: Episode, tokens: NDArray[np.int64]) -> NDArray[Any]:
    records = np.empty(len(episode), STEP_RECORD)
    records["tokens"] = tokens
    records["reward"] = episode.rewards
    records["steps_left"] = np.minimum(np.arange(len(episode), 0, -1), MAX_STEPS_LEFT)
    records["action"] = episode.actions
    records["terminated"] = episode.terminated
    return records


def map_records(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.madvise(mmap.MADV_RANDOM)  # Read-ahead would fetch megabytes for a 1 KB window.
    return np.frombuffer(mapping, STEP_RECORD)


def cached_tokens(dataset: Dataset, encoder: FrameEncoder, cache: Path) -> NDArray[Any]:
    """Return the dataset's step records, tokenizing only what the cache lacks.

    The file is named after the hashes of the episodes and of the tokenizer's weights, so other
    weights or other data cannot find it.
    """
    name = f"{dataset.game}-{dataset.fingerprint[:20]}-{encoder.fingerprint()[:20]}"
    path = cache / f"{name}.v{FORMAT_VERSION}.steps"

    def is_complete() -> bool:
        return path.exists() and path.stat().st_size == dataset.steps * STEP_RECORD.itemsize

    if not is_complete():
        with folder_lock(cache, wait=True):
            if not is_complete():
                _tokenize(dataset, encoder, path)
    return map_records(path)


def _tokenize(dataset: Dataset, encoder: FrameEncoder, path: Path) -> None:
    """Append episodes to a partial file, going on after the last whole one already there."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    starts = np.cumsum([0, *(summary.steps for summary in dataset.summaries)])
    with partial.open("ab") as file:
        first = int(np.searchsorted(starts * STEP_RECORD.itemsize, file.tell(), "right")) - 1
        file.truncate(starts[first] * STEP_RECORD.itemsize)
        with progress_bar(f"Tokenize {dataset.game}", dataset.steps, starts[first]) as bar:
            for index in range(first, len(dataset)):
                episode = dataset.episode(index)
                file.write(step_records(episode, encoder.encode(episode.frames)).tobytes())
                bar.update(starts[index + 1])
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
