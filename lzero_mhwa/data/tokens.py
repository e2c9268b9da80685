"""The token cache: a dataset's steps as one flat file of records."""

import os
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.constants import FRAME_TOKENS
from lzero_mhwa.data.episodes import Dataset, Episode
from lzero_mhwa.errors import MhwaError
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


class StepFile:
    """A file of step records, read a window at a time.

    It is not memory-mapped: a mapping's resident size and page tables grow with every window
    touched, and pages that are not cached would be fetched one after another.
    """

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, starts: NDArray[np.int64], length: int) -> NDArray[Any]:
        """The records (N, length) from each start on. Those past the file's end are zero."""
        size, offsets = length * STEP_RECORD.itemsize, (starts * STEP_RECORD.itemsize).tolist()
        if sys.platform == "linux":  # Let the disk fetch all of them at once.
            for offset in offsets:
                os.posix_fadvise(self._descriptor, offset, size, os.POSIX_FADV_WILLNEED)
        rows = [os.pread(self._descriptor, size, offset).ljust(size, b"\0") for offset in offsets]
        return np.frombuffer(b"".join(rows), STEP_RECORD).reshape(len(starts), length)


def stored_tokenizer(dataset: Dataset) -> Path:
    """Where a dataset keeps a tokenizer, beside the tokens that it made."""
    return dataset.path / "tokens" / "tokenizer.safetensors"


def cached_tokens(
    dataset: Dataset, encoder: FrameEncoder, cache: Path, other_caches: Sequence[Path] = ()
) -> StepFile:
    """Return the dataset's step records, tokenizing into `cache` only what no cache has.

    The file is named after the hashes of the episodes and of the tokenizer's weights, so other
    weights or other data cannot find it.
    """
    name = f"{dataset.game}-{dataset.fingerprint[:20]}-{encoder.fingerprint()[:20]}"
    name += f".v{FORMAT_VERSION}.steps"

    def is_complete(path: Path) -> bool:
        return path.exists() and path.stat().st_size == dataset.steps * STEP_RECORD.itemsize

    for folder in cache, stored_tokenizer(dataset).parent, *other_caches:
        if is_complete(folder / name):
            return StepFile(folder / name)
    if not dataset.has_frames(0):
        raise MhwaError(f"{dataset.path} has neither its frames nor tokens from this tokenizer")
    with folder_lock(cache, wait=True):
        if not is_complete(cache / name):
            _tokenize(dataset, encoder, cache / name)
    return StepFile(cache / name)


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
