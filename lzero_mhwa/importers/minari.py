"""Minari's datasets, read directly: Minari cannot be installed beside LightZero 0.2.0.

An episode of T steps has T + 1 observations. The last is not kept.
"""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import h5py

from lzero_mhwa.data.episodes import FrameBlocks
from lzero_mhwa.envs.atari import FRAME_SKIP
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import find_game
from lzero_mhwa.importers.base import (
    Outline,
    Part,
    RawEpisode,
    UnusableError,
    check_lengths,
    natural_order,
    reading,
)
from lzero_mhwa.importers.screens import decode_images, sliced_frames, to_frames

_HDF5 = "main_data.hdf5"
_COLUMNS = ("actions", "rewards", "terminations")


@dataclass(frozen=True)
class MinariFolder(Part):
    full_action_space: bool = False
    image_shape: tuple[int, ...] = ()
    episodes: int = 0

    format = "minari"

    @property
    def action_ids(self) -> str:
        return "full" if self.full_action_space else "minimal"

    @property
    def rom(self) -> str:
        return "current"

    def scan(self) -> Iterator[Outline]:
        places = self._places()
        if len(places) != self.episodes:
            raise MhwaError(f"{self.path} has {len(places)} of its {self.episodes} episodes")
        for position, episode in self.read(places):
            yield Outline(places[position], episode.actions, episode.rewards)

    @abstractmethod
    def _places(self) -> list[Any]: ...


class Hdf5Folder(MinariFolder):
    def _places(self) -> list[Any]:
        with reading(self.path / _HDF5), h5py.File(self.path / _HDF5, "r", locking=False) as file:
            return sorted(file, key=lambda name: int(name.removeprefix("episode_")))

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        path = self.path / _HDF5
        with reading(path), h5py.File(path, "r", locking=False) as file:
            for position, name in enumerate(places):
                images, columns = file[name]["observations"], [file[name][c][:] for c in _COLUMNS]
                steps = len(images) - 1
                check_lengths(path, steps, zip(_COLUMNS, columns, strict=True))
                # JPEG files have their own lengths, or are rows of bytes if those are all equal.
                frames = (
                    sliced_frames(images, 0, steps, path)
                    if images.ndim > 2
                    else decode_images(islice(images, steps), path)
                )
                yield position, RawEpisode(frames, columns[0], columns[1], columns[2][-1:].any())


class ArrowFolder(MinariFolder):
    def _places(self) -> list[Any]:
        folders = [path for path in self.path.iterdir() if path.name.isdecimal()]
        return [path.name for path in sorted(folders, key=natural_order)]

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        import pyarrow

        for position, name in enumerate(places):
            path = self.path / name / "part-0.arrow"
            with reading(path), pyarrow.OSFile(str(path)) as file:
                names = pyarrow.ipc.open_file(file).schema.names
                small = pyarrow.ipc.IpcReadOptions(included_fields=[*map(names.index, _COLUMNS)])
                table = pyarrow.ipc.open_file(file, options=small).read_all()
                # Beside the last observation, the other columns hold filler.
                actions, rewards, ends = (table[column].to_numpy()[:-1] for column in _COLUMNS)
                frames = self._frames(pyarrow.ipc.open_file(file), len(actions), path)
                yield position, RawEpisode(frames, actions, rewards, ends[-1:].any())

    def _frames(self, reader: Any, steps: int, path: Path) -> FrameBlocks:
        with reading(path):
            for batch in range(reader.num_record_batches):
                images = reader.get_batch(batch)["observations"][:steps]
                steps -= len(images)
                if not hasattr(images.type, "list_size"):
                    yield from decode_images((image.as_buffer() for image in images), path)
                elif len(images):
                    pixels = images.flatten().to_numpy().reshape(-1, *self.image_shape)
                    yield to_frames(pixels, path)


def recognise(folder: Path) -> Part | None:
    """`folder` is a dataset's `data` folder."""
    metadata_file = folder / "metadata.json"
    hdf5 = (folder / _HDF5).exists()
    metadata: dict[str, Any] = {}
    if metadata_file.exists() and (hdf5 or folder.name == "data" or (folder / "0").is_dir()):
        with reading(metadata_file):
            metadata = dict(json.loads(metadata_file.read_bytes()))
    elif hdf5:  # Before Minari 0.5.
        with reading(folder / _HDF5), h5py.File(folder / _HDF5, "r", locking=False) as file:
            metadata = dict(file.attrs)
    if "total_episodes" not in metadata:
        return None
    if metadata.get("data_format", "hdf5") not in ("hdf5", "arrow"):
        raise UnusableError(f"{folder} is in Minari's {metadata['data_format']} format, not read")
    with reading(metadata_file):
        spec = json.loads(metadata.get("env_spec") or "{}")
        shape = json.loads(metadata["observation_space"]).get("shape", ())
        choices = json.loads(metadata["action_space"]).get("n")
    options = spec.get("kwargs", {})
    if choices is None or len(shape) < 2 or (spec and "game" not in options):
        raise UnusableError(f"{folder} is a Minari dataset, but not of an Atari game's screen")
    _check_frame_skip(folder, options.get("frameskip", FRAME_SKIP), spec.get("additional_wrappers"))
    kind = ArrowFolder if metadata.get("data_format") == "arrow" else Hdf5Folder
    return kind(
        folder,
        find_game(options["game"]).name if spec else None,
        full_action_space=options.get("full_action_space", choices == 18),
        image_shape=tuple(shape),
        episodes=int(metadata["total_episodes"]),
    )


def _check_frame_skip(folder: Path, skip: Any, wrappers: Sequence[Any] | None) -> None:
    for wrapper in wrappers or ():
        options = wrapper.get("kwargs") or {}
        if skip == 1:
            skip = options.get("frame_skip", options.get("skip", 1))
    if skip != FRAME_SKIP:
        raise UnusableError(f"{folder} has a frame skip of {skip}, and a step here is 4 frames")
