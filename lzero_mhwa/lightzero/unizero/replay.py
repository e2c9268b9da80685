"""The episodes that it has played, on disk and in a buffer for each task."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lzero_mhwa.config import Config
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.files import atomic_path, check_version
from lzero_mhwa.importers.base import reading
from lzero_mhwa.lightzero.buffer import EpisodeBuffer
from lzero_mhwa.lightzero.unizero.tasks import Spaces
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed

FORMAT_VERSION = 1


def episode_records(segment: Any, timed_out: bool, spaces: Spaces) -> NDArray[Any]:
    """A record for each step, and one more that holds only the last observation."""
    layout = [
        ("observation", spaces.dtype, spaces.shape),
        ("policy", "<f4", (spaces.actions,)),
        ("reward", "<f4"),
        ("action", "<i4"),
        ("steps_left", "<i4"),
        ("terminated", "?"),
    ]
    records = np.zeros(len(segment) + 1, layout)
    records["observation"] = segment.obs_segment
    records["policy"][:-1] = segment.child_visit_segment
    records["reward"][:-1] = segment.reward_segment.ravel()
    records["action"][:-1] = segment.action_segment
    records["steps_left"] = np.arange(len(records))[::-1]
    records["terminated"] = not timed_out
    return records


class LatentWindows(NamedTuple):
    """B windows of T steps. Past an episode's end, its last observation repeats."""

    observations: Tensor  # (B, T, ...)
    actions: Tensor  # (B, T)
    rewards: Tensor  # (B, T)
    policies: Tensor  # (B, T, actions): shares of the search's visits
    ends: Tensor  # (B,): the index of the episode's last observation, which may lie beyond T
    terminated: Tensor  # (B,) bool
    games: Tensor  # (B,), in order

    def rows(self, index: slice) -> "LatentWindows":
        return LatentWindows(*(tensor[index] for tensor in self))

    def to(self, device: torch.device) -> "LatentWindows":
        return LatentWindows(*(tensor.to(device, non_blocking=True) for tensor in self))


class LatentReplay:
    def __init__(self, config: Config, run: RunFolder) -> None:
        self._config, self._folder = config, run.online_dataset
        self._buffers = {task: EpisodeBuffer(config.online.capacity) for task in config.tasks}
        self.episodes: dict[str, list[tuple[int, float]]] = {task: [] for task in config.tasks}
        self.rounds = 0
        while self._path().exists():
            self._take(self._read(self._path()))

    def _path(self) -> Path:
        return self._folder / f"round-{self.rounds:07d}.npz"

    def _read(self, path: Path) -> dict[str, list[NDArray[Any]]]:
        try:
            with reading(path), np.load(path, allow_pickle=False) as file:
                check_version(path, {"format_version": int(file["format_version"])}, FORMAT_VERSION)
                envs = range(self._config.online.envs)
                return {task: [file[f"{task}.{env}"] for env in envs] for task in self._buffers}
        except MhwaError as error:
            raise MhwaError(
                f"{error}; delete it and the later rounds to play them again"
            ) from error

    def add_round(self, played: dict[str, list[NDArray[Any]]]) -> None:
        arrays: dict[str, Any] = {
            f"{task}.{env}": records
            for task, episodes in played.items()
            for env, records in enumerate(episodes)
        }
        with atomic_path(self._path()) as partial, partial.open("wb") as file:
            np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)
        self._take(played)

    def _take(self, played: dict[str, list[NDArray[Any]]]) -> None:
        self.rounds += 1
        for task, episodes in played.items():
            for records in episodes:
                self.episodes[task].append((len(records) - 1, float(records["reward"].sum())))
                self._buffers[task].push(records)

    def batch(self, update: int) -> LatentWindows:
        """Equally many windows of each task."""
        config, seed = self._config, derive_seed(self._config.seed, "replay", update)
        whole = config.unizero.whole_episodes
        length = config.model.context_frames + (1 if whole else config.loss.td_steps)
        games = np.arange(config.train.batch_size) * len(self._buffers) // config.train.batch_size
        records = np.concatenate(
            [
                buffer.sample(int((games == task).sum()), length, seed + task, from_start=whole)
                for task, buffer in enumerate(self._buffers.values())
            ]
        )
        ends, steps = records["steps_left"][:, :1], np.arange(length)
        rewards = records["reward"]
        # After the end, any action leaves the state as it is and earns nothing.
        any_actions = np.random.default_rng(seed).integers(
            records["policy"].shape[2], size=rewards.shape
        )
        arrays = (
            records["observation"][np.arange(len(ends))[:, None], np.minimum(steps, ends)],
            np.where(steps < ends, records["action"], any_actions),
            np.sign(rewards) if config.unizero.task == "atari" else rewards.copy(),
            records["policy"].copy(),
            ends[:, 0].astype(np.int64),
            records["terminated"][:, 0].copy(),
            games,
        )
        return LatentWindows(*map(torch.from_numpy, arrays))
