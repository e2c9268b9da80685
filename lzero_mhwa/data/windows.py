"""Windows of consecutive steps, drawn from several games."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lzero_mhwa.constants import ACTION_COUNT, FRAME_TOKENS
from lzero_mhwa.data.tokens import STEP_RECORD, StepFile


class Windows(NamedTuple):
    """B windows of T steps. Steps past the end of the episode are zero and not `valid`."""

    tokens: Tensor  # (B, T, 36) int64
    actions: Tensor  # (B, T) int64
    rewards: Tensor  # (B, T) float32
    terminal: Tensor  # (B, T) bool: this action ended the game. A time-out is not terminal.
    valid: Tensor  # (B, T) bool
    games: Tensor  # (B,) int64
    real: Tensor  # (B,) bool: false if the model imagined some of it. Only the critic learns then.

    @classmethod
    def random(cls, count: int, length: int, vocabulary: int, seed: int = 0) -> "Windows":
        """Noise of the right shapes, for counting and timing."""
        generator = torch.Generator().manual_seed(seed)
        shape = (count, length)
        return cls(
            torch.randint(vocabulary, (*shape, FRAME_TOKENS), generator=generator),
            torch.randint(ACTION_COUNT, shape, generator=generator),
            torch.randint(-1, 2, shape, generator=generator).float(),
            torch.zeros(shape, dtype=torch.bool),
            torch.ones(shape, dtype=torch.bool),
            torch.zeros(count, dtype=torch.int64),
            torch.ones(count, dtype=torch.bool),
        )

    @classmethod
    def from_records(cls, records: NDArray[Any], games: NDArray[np.int64]) -> "Windows":
        """Take step records (B, T), and clear those that follow the first one's episode."""
        valid = np.arange(records.shape[1]) < records["steps_left"][:, :1]
        records[~valid] = 0
        arrays = (
            records["tokens"].astype(np.int64),
            records["action"].astype(np.int64),
            records["reward"].copy(),
            records["terminated"] & (records["steps_left"] == 1),
            valid,
            games,
            np.ones(len(games), bool),
        )
        return cls(*map(torch.from_numpy, arrays))

    @classmethod
    def join(cls, parts: Sequence["Windows"]) -> "Windows":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def to(self, device: torch.device) -> "Windows":
        return Windows(*(tensor.to(device, non_blocking=True) for tensor in self))

    def rows(self, index: slice | Tensor) -> "Windows":
        return Windows(*(tensor[index] for tensor in self))

    def steps(self, start: int, stop: int) -> "Windows":
        tokens, actions, rewards, terminal, valid = (tensor[:, start:stop] for tensor in self[:-2])
        return Windows(tokens, actions, rewards, terminal, valid, self.games, self.real)


class Source(NamedTuple):
    """The first `steps` records of a file, which are whole episodes of one game."""

    game: int
    file: StepFile
    steps: int


class WindowSampler:
    """Draws each game equally often, and within a game each starting step equally often."""

    def __init__(self, sources: Sequence[Source], length: int) -> None:
        self._sources = sources
        self._length = length
        self._sizes = np.array([source.steps for source in sources])
        self._games = np.array([source.game for source in sources])
        shares = self._sizes / np.bincount(self._games, self._sizes)[self._games]
        self._shares = shares / shares.sum()

    def sample(self, count: int, seed: int) -> Windows:
        generator = np.random.default_rng(seed)
        sources = generator.choice(len(self._sources), count, p=self._shares)
        return self.read(sources, generator.integers(self._sizes[sources]))

    def read(self, sources: NDArray[np.int64], starts: NDArray[np.int64]) -> Windows:
        records: NDArray[Any] = np.empty((len(starts), self._length), STEP_RECORD)
        # NumPy copies opaque rows whole, and structured rows field by field.
        opaque = np.dtype((np.void, STEP_RECORD.itemsize))
        for index in np.unique(sources):
            chosen = sources == index
            stored = self._sources[index].file.read(starts[chosen], self._length)
            records.view(opaque)[chosen] = stored.view(opaque)
        return Windows.from_records(records, self._games[sources])
