"""A user's own arrays, with one row a step: in an `.npz` file, or in memory."""

import zipfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.errors import MhwaError
from lzero_mhwa.importers.base import (
    Outline,
    Part,
    RawEpisode,
    UnusableError,
    check_lengths,
    game_in_path,
    reading,
)
from lzero_mhwa.importers.npy import RowStream
from lzero_mhwa.importers.screens import sliced_frames, to_frames

_SPELLINGS = {
    "frames": ("frames", "observations", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "terminals": ("terminals", "terminations", "terminated", "dones"),
    "timeouts": ("timeouts", "truncations", "truncated"),
}
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Arrays(Part):
    """An episode ends at each terminal or time-out. Rows after the last are cut by a time-out."""

    format = "arrays"

    @property
    def action_ids(self) -> None:
        return None

    @abstractmethod
    def _load(self) -> tuple[int, Mapping[str, Any]]:
        """The number of frames, and the other arrays by name."""

    def _columns(self) -> Columns:
        steps, given = self._load()
        columns = {name: np.asarray(values) for name, values in {"timeouts": 0, **given}.items()}
        for name, column in columns.items():
            if column.dtype.kind not in "biuf":
                raise MhwaError(f"{self.path} must hold numbers as its {name}, not {column.dtype}")
            if column.ndim == 0 and name in ("terminals", "timeouts"):  # A single episode's flag.
                column = (np.arange(steps) == steps - 1) * column
            columns[name] = column[:, 0] if column.shape[1:] == (1,) else column
        check_lengths(self.path, steps, columns.items())
        return columns

    def scan(self) -> Iterator[Outline]:
        columns = self._columns()
        ends = 1 + np.flatnonzero(np.logical_or(columns["terminals"], columns["timeouts"]))
        for start, stop in zip([0, *ends], [*ends, len(columns["actions"])], strict=True):
            if start < stop:
                rows = slice(int(start), int(stop))
                yield Outline(rows, columns["actions"][rows], columns["rewards"][rows])


def _episode(frames: Iterator[NDArray[np.uint8]], columns: Columns, rows: slice) -> RawEpisode:
    # `dones` marks both kinds of end, so a time-out flag beside it decides.
    terminated = columns["terminals"][rows][-1] and not columns["timeouts"][rows][-1]
    return RawEpisode(frames, columns["actions"][rows], columns["rewards"][rows], terminated)


@dataclass(frozen=True)
class MemoryArrays(Arrays):
    frames: Any = None
    columns: Mapping[str, Any] = field(default_factory=dict)

    def _load(self) -> tuple[int, Mapping[str, Any]]:
        return len(self.frames), self.columns

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        columns = self._columns()
        for position, rows in enumerate(places):
            frames = sliced_frames(self.frames, rows.start, rows.stop, self.path)
            yield position, _episode(frames, columns, rows)


@dataclass(frozen=True)
class NpzFile(Arrays):
    members: Mapping[str, str] = field(default_factory=dict)

    def _load(self) -> tuple[int, Mapping[str, Any]]:
        with reading(self.path), np.load(self.path, allow_pickle=False) as file:
            columns = {name: file[key] for name, key in self.members.items() if name != "frames"}
            with file.zip.open(self.members["frames"]) as member:
                return RowStream(member, self.path).shape[0], columns

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        columns = self._columns()
        with zipfile.ZipFile(self.path) as archive, archive.open(self.members["frames"]) as member:
            stream = RowStream(member, self.path)
            for position, rows in enumerate(places):
                blocks = stream.rows(rows.start, rows.stop)
                frames = (to_frames(block, self.path) for block in blocks)
                yield position, _episode(frames, columns, rows)
            stream.finish()


def recognise(path: Path) -> Part | None:
    if path.suffix.lower() != ".npz":
        return None
    with reading(path), zipfile.ZipFile(path) as archive:
        stored = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
    members = {}
    for name, spellings in _SPELLINGS.items():
        if found := [stored[spelling] for spelling in spellings if spelling in stored]:
            members[name] = found[0]
        elif name != "timeouts":
            problem = MhwaError if members else UnusableError
            raise problem(f"{path} has no array named {' or '.join(spellings)}")
    return NpzFile(path, game_in_path(path, 1), members=members)
