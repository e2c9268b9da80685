"""The episode store: a folder with a manifest and one compressed HDF5 file an episode."""

import hashlib
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.constants import ACTION_COUNT, FRAME_SIZE, MAX_EPISODE_STEPS
from lzero_mhwa.errors import RESTORE, MhwaError, damaged
from lzero_mhwa.files import (
    commit_file,
    folder_lock,
    read_json,
    refuse_foreign_files,
    write_bytes,
    write_json,
)
from lzero_mhwa.frames import check_frames

FORMAT_VERSION = 1
MANIFEST = "dataset.json"
# Deflate looks 32 KB back, so frames in one chunk are stored as matches of the ones before.
FRAMES_PER_CHUNK = 64

FrameBlocks = Iterable[NDArray[np.uint8]]  # Consecutive frames, each block (N, 84, 84).


def check_episode_length(steps: int, subject: str) -> None:
    """An episode is held in memory whole, and at the limit its frames take 760 MB."""
    if steps > MAX_EPISODE_STEPS:
        raise MhwaError(
            f"{subject} has {steps:,} steps, and the limit is {MAX_EPISODE_STEPS:,}; "
            "mark where episodes end or time out"
        )


@dataclass(frozen=True)
class Episode:
    """`actions[t]` was chosen on seeing `frames[t]` and earned `rewards[t]`.

    `terminated` says that the last action ended the game; otherwise the episode timed out.
    """

    frames: NDArray[np.uint8]  # (T, 84, 84)
    actions: NDArray[np.int64]  # (T,), ids among ALE's 18
    rewards: NDArray[np.float32]  # (T,), not clipped
    terminated: bool

    def __post_init__(self) -> None:
        check_frames(self.frames)
        steps = len(self.frames)
        if self.actions.shape != (steps,) or self.rewards.shape != (steps,):
            raise MhwaError(
                f"{steps} frames need {steps} actions and rewards, "
                f"not {self.actions.shape} and {self.rewards.shape}"
            )
        if not np.isin(self.actions, range(ACTION_COUNT)).all():
            raise MhwaError("actions must be ALE's ids, from 0 to 17")
        if not np.isfinite(self.rewards).all():
            raise MhwaError("rewards must be finite")

    def __len__(self) -> int:
        return len(self.actions)

    def to_bytes(self) -> bytes:
        """Compress the episode. This is the slow part of writing, so workers can do it."""
        check_episode_length(len(self), "an episode")  # Not on reading: 0.1 had no limit.
        return compress_episode([self.frames], self.actions, self.rewards, self.terminated)


def in_chunks(blocks: FrameBlocks) -> Iterator[NDArray[np.uint8]]:
    """Regroup frames into the store's chunks. Only the last may be short."""
    rest = None
    for block in blocks:
        block = block if rest is None else np.concatenate([rest, block])
        whole = len(block) - len(block) % FRAMES_PER_CHUNK
        for start in range(0, whole, FRAMES_PER_CHUNK):
            yield block[start : start + FRAMES_PER_CHUNK]
        rest = block[whole:] if whole < len(block) else None
    if rest is not None:
        yield rest


def compress_episode(
    frames: FrameBlocks, actions: NDArray[Any], rewards: NDArray[Any], terminated: bool
) -> bytes:
    """Build an episode's file, holding one chunk of its frames at a time."""
    from isal import isal_zlib  # The same format as zlib's, seven times as fast. Readers skip it.

    steps, buffer = len(actions), io.BytesIO()
    digest = hashlib.sha256(bytes([bool(terminated)]))
    with h5py.File(buffer, "w") as file:
        shape = (min(steps, FRAMES_PER_CHUNK), FRAME_SIZE, FRAME_SIZE)
        stored = file.create_dataset(
            "frames", (steps, *shape[1:]), np.uint8, chunks=shape, compression="gzip"
        ).id
        written = 0
        for chunk in map(np.ascontiguousarray, in_chunks(frames)):
            digest.update(chunk.data)
            whole = chunk if len(chunk) == shape[0] else chunk.tobytes().ljust(math.prod(shape))
            stored.write_direct_chunk((written, 0, 0), isal_zlib.compress(whole))
            written += len(chunk)
        assert written == steps
        for name, array in ("actions", actions.astype("u1")), ("rewards", rewards.astype("f4")):
            file.create_dataset(name, data=array, chunks=(steps,), compression="gzip")
            digest.update(array.data)
        file.attrs["terminated"] = bool(terminated)
        file.attrs["sha256"] = digest.hexdigest()
    return buffer.getvalue()


@dataclass(frozen=True)
class EpisodeSummary:
    steps: int
    total_reward: float
    terminated: bool
    sha256: str


def _episode_path(folder: Path, index: int) -> Path:
    return folder / "episodes" / f"{index:07d}.h5"


@contextmanager
def _open_episode(folder: Path, index: int) -> Iterator[h5py.File]:
    path = _episode_path(folder, index)
    try:
        # Files never change once written, and locks fail on some shared file systems.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError) as error:
        raise damaged(path, error, f"{RESTORE}, or record or import into a new folder") from error


def _read_episode(file: h5py.File) -> Episode:
    actions, terminated = file["actions"][:].astype(np.int64), bool(file.attrs["terminated"])
    return Episode(file["frames"][:], actions, file["rewards"][:], terminated)


class Dataset:
    """The recorded episodes of one game."""

    def __init__(self, path: Path, manifest: Mapping[str, Any]) -> None:
        self.path = path
        self.game: str = manifest["game"]
        self.legal_actions: list[int] = manifest["legal_actions"]
        self.source: dict[str, Any] = manifest["source"]
        self.summaries = [EpisodeSummary(**entry) for entry in manifest["episodes"]]

    @classmethod
    def open(cls, path: str | Path) -> "Dataset":
        path = Path(path).expanduser()
        if not (path / MANIFEST).is_file():
            raise MhwaError(f"{path} is not a dataset: it has no {MANIFEST}")
        manifest = read_json(path / MANIFEST, FORMAT_VERSION)
        try:
            if manifest["episodes"] is None:
                raise MhwaError(f"{path} is unfinished; rerun the command that was writing it")
            if not manifest["episodes"]:
                raise MhwaError(f"{path} holds no episodes; record or import some")
            return cls(path, manifest)
        except (KeyError, TypeError) as error:
            raise damaged(path / MANIFEST, repr(error)) from error

    @classmethod
    def open_all(cls, path: str | Path) -> list["Dataset"]:
        """Open a dataset, or those in a folder of them."""
        path = Path(path).expanduser()
        inner = [] if (path / MANIFEST).exists() else sorted(path.glob(f"*/{MANIFEST}"))
        return [cls.open(manifest.parent) for manifest in inner] or [cls.open(path)]

    def __len__(self) -> int:
        return len(self.summaries)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.episode, range(len(self)))

    def episode(self, index: int) -> Episode:
        with self._open(index) as file:
            return _read_episode(file)

    def frames(self, index: int, start: int, stop: int) -> NDArray[np.uint8]:
        """Read some frames of an episode without unpacking the rest."""
        with self._open(index) as file:
            return np.asarray(file["frames"][start:stop], np.uint8)

    def has_frames(self, index: int) -> bool:
        return _episode_path(self.path, index).exists()

    def delete_frames(self, keep_last: int) -> None:
        for index in range(len(self) - keep_last):
            _episode_path(self.path, index).unlink(missing_ok=True)

    @contextmanager
    def _open(self, index: int) -> Iterator[h5py.File]:
        index = range(len(self))[index]
        with _open_episode(self.path, index) as file:
            listed = self.summaries[index]
            if (file.attrs["sha256"], len(file["frames"])) != (listed.sha256, listed.steps):
                raise MhwaError(f"{file.filename} is not the episode that {MANIFEST} lists")
            yield file

    @property
    def steps(self) -> int:
        return sum(summary.steps for summary in self.summaries)

    @property
    def returns(self) -> list[float]:
        return [summary.total_reward for summary in self.summaries]

    @property
    def whole_returns(self) -> list[float]:
        """Without that of an episode which was cut to fit a limit, if there are others."""
        return (self.returns[:-1] if self.source.get("last_episode_cut") else []) or self.returns

    @property
    def rewards_clipped(self) -> bool:
        return bool(self.source.get("rewards_clipped"))

    @property
    def fingerprint(self) -> str:
        """A hash of the contents, which stays the same when the folder moves."""
        return hashlib.sha256("".join(s.sha256 for s in self.summaries).encode()).hexdigest()

    def training_episodes(self, held_out: int) -> int:
        """How many episodes, from the first, are left for training."""
        return len(self) - min(held_out, len(self) // 5)


class DatasetWriter:
    """Appends episodes. Get one from `write_dataset`."""

    def __init__(self, path: Path, legal_actions: Sequence[int]) -> None:
        self._path = path
        self._legal_actions = legal_actions
        self.summaries: list[EpisodeSummary] = []
        self.steps = 0
        while _episode_path(path, len(self.summaries)).exists():
            with _open_episode(path, len(self.summaries)) as file:
                self._count(self._summarize(file))

    def append(self, episode: Episode | bytes) -> None:
        """Store an episode, or the result of its `to_bytes`."""
        content = episode if isinstance(episode, bytes) else episode.to_bytes()
        with h5py.File(io.BytesIO(content), "r") as file:
            summary = self._summarize(file)
        write_bytes(_episode_path(self._path, len(self.summaries)), content)
        self._count(summary)

    def episode(self, index: int) -> Episode:
        with _open_episode(self._path, index) as file:
            return _read_episode(file)

    def adopt(self, path: Path) -> None:
        """Move in a file that holds the result of `compress_episode`."""
        with h5py.File(path, "r", locking=False) as file:
            summary = self._summarize(file)
        commit_file(path, _episode_path(self._path, len(self.summaries)))
        self._count(summary)

    def _summarize(self, file: h5py.File) -> EpisodeSummary:
        actions = file["actions"][:]
        illegal = np.setdiff1d(actions, self._legal_actions)
        if illegal.size:
            raise MhwaError(f"action {illegal[0]} is not among the legal {self._legal_actions}")
        total_reward = float(file["rewards"][:].sum(dtype=np.float64))
        return EpisodeSummary(
            len(actions), total_reward, bool(file.attrs["terminated"]), file.attrs["sha256"]
        )

    def _count(self, summary: EpisodeSummary) -> None:
        self.summaries.append(summary)
        self.steps += summary.steps


@contextmanager
def write_dataset(
    path: Path, game: str, legal_actions: Sequence[int], source: Mapping[str, Any]
) -> Iterator[DatasetWriter]:
    """Start a dataset, or go on with one that has the same game and `source`.

    `source` says where the episodes come from. The dataset opens once the block has finished.
    """
    described = {"game": game, "legal_actions": list(legal_actions), "source": dict(source)}
    # Through JSON, so that it compares equal to what is read back.
    header = {"format_version": FORMAT_VERSION, **json.loads(json.dumps(described))}
    refuse_foreign_files(path, MANIFEST)
    with folder_lock(path):
        stored = {**header, "episodes": None}
        if (path / MANIFEST).exists():
            stored = read_json(path / MANIFEST, FORMAT_VERSION)
            if any(stored.get(key) != value for key, value in header.items()):
                raise MhwaError(
                    f"{path} holds another dataset ({stored.get('game')}, "
                    f"{stored.get('source')}); choose a new folder"
                )
        else:
            write_json(path / MANIFEST, stored)
        writer = DatasetWriter(path, legal_actions)
        try:
            yield writer
        except MhwaError:
            if not writer.summaries and stored["episodes"] is None:
                (path / MANIFEST).unlink()  # So that a corrected command can use the folder.
            raise
        if not writer.summaries:
            raise MhwaError(f"no episodes were written to {path}")
        episodes = [asdict(summary) for summary in writer.summaries]
        # A longer list stays: it describes frames that were deleted in favour of their tokens.
        if episodes != (stored["episodes"] or [])[: len(episodes)]:
            write_json(path / MANIFEST, {**header, "episodes": episodes})
