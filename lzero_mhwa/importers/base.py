"""What every format's reader offers."""

import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from isal import isal_zlib
from numpy.typing import NDArray

from lzero_mhwa.constants import STANDARD_EPISODE_STEPS
from lzero_mhwa.data.episodes import FrameBlocks, in_chunks
from lzero_mhwa.errors import MhwaError, first_line
from lzero_mhwa.games import all_games

PADDING_ROWS = 3
_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
)


class UnusableError(MhwaError):
    """A sound file that cannot become episodes. It is skipped if a tree holds others that can."""


class Outline(NamedTuple):
    """An episode without its frames. `place` tells the reader where those are."""

    place: Any
    actions: NDArray[Any]
    rewards: NDArray[Any]


@dataclass(frozen=True)
class RawEpisode:
    """`frames` can be read once, and only until the reader's next episode."""

    frames: FrameBlocks
    actions: NDArray[Any]
    rewards: NDArray[Any]
    terminated: bool


@dataclass(frozen=True)
class Part(ABC):
    """A file or folder that holds whole episodes of one game. Parts are sent to workers."""

    path: Path
    game: str | None
    run: int | None = None  # Which training run of the behaviour agent.

    format: ClassVar[str]
    from_dqn_replay: ClassVar[bool] = False  # Then rewards are clipped, and the ROMs are old.
    rewards_early: ClassVar[bool] = False

    @property
    def action_ids(self) -> str | None:
        """`minimal` or `full` for indices into that set of actions; None if the files don't say."""
        return "minimal"

    @property
    def rom(self) -> str | None:
        """`old` or `current`; None if the files don't say."""
        return "old" if self.from_dqn_replay else None

    @abstractmethod
    def scan(self) -> Iterator[Outline]:
        """List the episodes, as cheaply as the format allows."""

    @abstractmethod
    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        """Yield the episodes at some of the scan's places, in any order, each with its position.

        Checksums have been verified only once the iterator is exhausted.
        """


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file when a library cannot read it."""
    try:
        yield
    except _DAMAGE as error:
        raise MhwaError(f"{path} is truncated or damaged: {first_line(error)}") from error


def game_in_path(path: Path, parents: int) -> str | None:
    """The game that the file's name, or else the nearest of some parents' names, starts with."""
    for name in [path.name, *(parent.name for parent in path.parents[:parents])]:
        words = re.split(r"[\s_.-]+", name.lower().replace("noframeskip", ""))
        for count in range(len(words), 0, -1):
            if game := all_games().get("".join(words[:count])):
                return game.name
    return None


def natural_order(path: Path) -> list[str | int]:
    """A sort key under which 2 comes before 10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", str(path))]


def ended_by_game(flagged_terminal: bool, steps: int) -> bool:
    """DQN Replay flags its step cap as a terminal too."""
    return bool(flagged_terminal) and steps != STANDARD_EPISODE_STEPS


def without_padding(episode: RawEpisode) -> RawEpisode:
    """Drop the blank rows that Dopamine writes before an episode, if they really are blank."""
    chunks = in_chunks(episode.frames)
    first, rows = next(chunks), slice(PADDING_ROWS)
    blank = not (first[rows].any() or episode.actions[rows].any() or episode.rewards[rows].any())
    start = PADDING_ROWS if blank and len(first) > PADDING_ROWS else 0
    return replace(
        episode,
        frames=chain([first[start:]], chunks),
        actions=episode.actions[start:],
        rewards=episode.rewards[start:],
        terminated=ended_by_game(episode.terminated, len(episode.actions) - start),
    )


def check_lengths(path: Path, steps: int, columns: Iterable[tuple[str, Any]]) -> None:
    for name, column in columns:
        if column.shape != (steps,):
            raise MhwaError(f"{path} has {steps} frames, but {name} of shape {column.shape}")
