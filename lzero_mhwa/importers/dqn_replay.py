"""Dumps of Dopamine's circular replay buffer: DQN Replay, and d4rl-atari's copies of it.

A row is a frame, the action chosen on it, the reward earned and whether the episode then ended.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from lzero_mhwa.constants import FRAME_SIZE
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.importers.base import (
    PADDING_ROWS,
    Outline,
    Part,
    RawEpisode,
    check_lengths,
    game_in_path,
    reading,
    without_padding,
)
from lzero_mhwa.importers.npy import RowStream
from lzero_mhwa.importers.screens import to_frames
from lzero_mhwa.progress import note

_COLUMN = "(?:observation|action|reward|terminal)"
_DOPAMINE_NAME = re.compile(rf"\$store\$_{_COLUMN}_ckpt\.(\d+)\.gz")
_D4RL_NAME = re.compile(rf"{_COLUMN}\.gz")
_FINAL_DUMPS = (49, 50)  # The numbers that the dump at the end of training can have.


class Rows(NamedTuple):
    actions: NDArray[Any]
    rewards: NDArray[Any]
    terminals: NDArray[Any]


@dataclass(frozen=True, order=True)
class Dump:
    number: int
    folder: Path
    d4rl: bool

    def file(self, column: str) -> Path:
        name = f"{column}.gz" if self.d4rl else f"$store$_{column}_ckpt.{self.number}.gz"
        if not (self.folder / name).exists():
            raise MhwaError(f"{self.folder / name} is missing, and its checkpoint needs it")
        return self.folder / name

    def rows(self) -> Rows:
        names = ("action", "reward", "terminal")
        rows = Rows(*(_load(self.file(name)) for name in names))
        with self.frames() as frames:
            check_lengths(self.file("observation"), frames.shape[0], zip(names, rows, strict=True))
        return rows

    def add_count(self) -> int | None:
        """How many rows had ever been written, if that was kept."""
        path = self.folder / f"add_count_ckpt.{self.number}.gz"
        with reading(path):
            return int(_load(path).item()) if path.exists() else None

    @contextmanager
    def frames(self) -> Iterator[RowStream]:
        path = self.file("observation")
        with igzip.open(path) as file:
            yield RowStream(file, path)


def _load(path: Path) -> NDArray[Any]:
    with reading(path), igzip.open(path) as file:
        array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
        file.read(1)  # The checksum is verified at the end of the stream.
    return array


class Span(NamedTuple):
    """Consecutive rows of one dump. An episode is one or more spans."""

    dump: int  # Position among the run's dumps.
    start: int
    stop: int


@dataclass(frozen=True)
class Run(Part):
    dumps: tuple[Dump, ...] = ()

    format = "dqn_replay"
    from_dqn_replay = True

    def scan(self) -> Iterator[Outline]:
        pieces: list[tuple[Span, Rows]] = []
        after_terminal = False
        for span, rows, continues in self._fresh_rows():
            if not continues:
                pieces, after_terminal = [], False
            ends = span.start + 1 + np.flatnonzero(rows.terminals[span.start : span.stop])
            for start, stop in zip([span.start, *ends], [*ends, span.stop], strict=True):
                if start == stop:
                    continue
                piece = Rows(*(column[start:stop] for column in rows))
                pieces.append((Span(span.dump, int(start), int(stop)), piece))
                if piece.terminals[-1]:
                    spans, whole = tuple(s for s, _ in pieces), _join([p for _, p in pieces])
                    if after_terminal or self._starts_an_episode(spans, whole):
                        yield Outline(spans, whole.actions, whole.rewards)
                    pieces, after_terminal = [], True

    def _fresh_rows(self) -> Iterator[tuple[Span, Rows, bool]]:
        """Spans in time order that repeat nothing, and whether each follows the one before."""
        written: int | None = None
        for index, dump in enumerate(self.dumps):
            rows, count = dump.rows(), dump.add_count()
            capacity = len(rows.actions)
            if count is None:
                yield Span(index, 0, self._guess_cursor(index, rows)), rows, False
            else:
                # The count falls at the end of training, where the cursor is stored instead.
                first = max(count - capacity, 0)
                continues = written is not None and first <= written <= count
                first = written if continues and written is not None else first
                while first < count:
                    start = first % capacity
                    stop = min(start + count - first, capacity)
                    yield Span(index, start, stop), rows, continues
                    first, continues = first + stop - start, True
            written = count

    def _guess_cursor(self, index: int, rows: Rows) -> int:
        """Dumps are written one row short, but the last ends in the previous one's rows."""
        dump, cursor = self.dumps[index], len(rows.actions) - 1
        if dump.number not in _FINAL_DUMPS or index < len(self.dumps) - 1:
            return cursor
        if index and self.dumps[index - 1].number == dump.number - 1:
            columns = zip(rows, self.dumps[index - 1].rows(), strict=True)
            fresh = np.flatnonzero(np.any([new[:-1] != old[:-1] for new, old in columns], 0))
            return int(fresh[-1]) + 1 if len(fresh) else 0
        if dump.number == _FINAL_DUMPS[-1]:
            note(
                f"{dump.file('observation')} ends in rows of checkpoint 49, so one episode may be "
                "a splice of two; with checkpoint 49 or add_count beside it, they are cut off"
            )
        return cursor

    def _starts_an_episode(self, spans: Sequence[Span], rows: Rows) -> bool:
        """Whether rows with no known past are the start of the run or of an episode's padding."""
        first = spans[0]
        dump = self.dumps[first.dump]
        if dump.number == 0 and first.start == 0 and not self._has_wrapped(dump):
            return True
        if any(column[:PADDING_ROWS].any() for column in rows):
            return False
        blank = []
        for span in spans:
            with self.dumps[span.dump].frames() as stream:
                stop = min(span.stop, span.start + PADDING_ROWS)
                blank += [
                    not frame.any() for rows in stream.rows(span.start, stop) for frame in rows
                ]
            if len(blank) >= PADDING_ROWS:
                break
        return all(blank[:PADDING_ROWS])

    @staticmethod
    def _has_wrapped(dump: Dump) -> bool:
        with dump.frames() as stream:
            return (dump.add_count() or 0) > stream.shape[0]

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        """One pass over each dump. An episode of several spans waits, compressed, for them all."""
        by_dump: dict[int, list[tuple[Span, int]]] = defaultdict(list)
        for position, spans in enumerate(places):
            for span in spans:
                by_dump[span.dump].append((span, position))
        waiting: dict[Span, tuple[list[bytes], Rows]] = {}
        for index, wanted in sorted(by_dump.items()):
            dump = self.dumps[index]
            columns, path = dump.rows(), dump.file("observation")
            with dump.frames() as stream:
                for span, position in sorted(wanted):
                    rows = Rows(*(column[span.start : span.stop] for column in columns))
                    blocks = stream.rows(span.start, span.stop)
                    frames = (to_frames(block, path) for block in blocks)
                    if len(places[position]) > 1:
                        waiting[span] = [isal_zlib.compress(block) for block in frames], rows
                        if not all(part in waiting for part in places[position]):
                            continue
                        parts = [waiting.pop(part) for part in places[position]]
                        frames = (_unpack(block) for packed, _ in parts for block in packed)
                        rows = _join([rows for _, rows in parts])
                    yield position, without_padding(RawEpisode(frames, *rows[:2], terminated=True))
                stream.finish()


def _join(pieces: Sequence[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*pieces, strict=True)))


def _unpack(block: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(isal_zlib.decompress(block), np.uint8).reshape(-1, FRAME_SIZE, FRAME_SIZE)


def find_dump(path: Path) -> Dump | None:
    if match := _DOPAMINE_NAME.fullmatch(path.name):
        return Dump(int(match[1]), path.parent, d4rl=False)
    if _D4RL_NAME.fullmatch(path.name):
        number = path.parent.name
        return Dump(int(number) if number.isdecimal() else -1, path.parent, d4rl=True)
    return None


def group_into_runs(dumps: set[Dump]) -> list[Part]:
    """The layouts are `Game/run/replay_logs/` and d4rl-atari's `Game/run/checkpoint/`."""
    runs: dict[Path, list[Dump]] = defaultdict(list)
    for dump in sorted(dumps):
        nested = dump.number >= 0 if dump.d4rl else dump.folder.name == "replay_logs"
        runs[dump.folder.parent if nested else dump.folder].append(dump)
    return [
        Run(path, game_in_path(path, 1), int(path.name) if path.name.isdecimal() else None, (*own,))
        for path, own in runs.items()
    ]
