"""JOWA's HDF5 files: slices of DQN Replay, one numbered group an episode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from lzero_mhwa.importers.base import (
    Outline,
    Part,
    RawEpisode,
    UnusableError,
    check_lengths,
    game_in_path,
    reading,
    without_padding,
)
from lzero_mhwa.importers.screens import sliced_frames

_COLUMNS = ("actions", "rewards", "terminals")


@dataclass(frozen=True)
class JowaFile(Part):
    format = "jowa"
    from_dqn_replay = True

    def scan(self) -> Iterator[Outline]:
        with reading(self.path), h5py.File(self.path, "r", locking=False) as file:
            for name in sorted(file, key=int):
                group = file[name]
                columns = [(column, group[column]) for column in _COLUMNS]
                check_lengths(self.path, len(group["observations"]), columns)
                yield Outline(name, group["actions"][:], group["rewards"][:])

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        with reading(self.path), h5py.File(self.path, "r", locking=False) as file:
            for position, name in enumerate(places):
                actions, rewards, terminals = (file[name][column][:] for column in _COLUMNS)
                frames = sliced_frames(file[name]["observations"], 0, len(actions), self.path)
                yield position, without_padding(RawEpisode(frames, actions, rewards, terminals[-1]))


def recognise(path: Path) -> Part | None:
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return None
    with reading(path), h5py.File(path, "r", locking=False) as file:
        first = next(iter(file), "")
        if not first.isdecimal() or f"{first}/observations" not in file:
            raise UnusableError(
                f"{path} is neither one of JOWA's files nor part of a Minari dataset"
            )
        if file[first]["observations"].ndim < 3:
            raise UnusableError(f"{path} holds JOWA's tokens; import its trajectory/data instead")
    return JowaFile(path, game_in_path(path, 1))
