"""RL Unplugged's episode shards, as published and as TensorFlow Datasets prepares them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lzero_mhwa.errors import MhwaError
from lzero_mhwa.importers.base import (
    Outline,
    Part,
    RawEpisode,
    UnusableError,
    check_lengths,
    ended_by_game,
    game_in_path,
    reading,
)
from lzero_mhwa.importers.screens import decode_images
from lzero_mhwa.importers.tfrecord import is_tfrecord, parse_example, read_records

_SHARD_NAME = re.compile(r"run_\d+-\d+-of-\d+|\.tfrecord")
_LAYOUTS = (
    ("observations", "actions", "clipped_rewards", "discounts"),
    ("steps/observation", "steps/action", "steps/reward", "steps/discount"),
)


@dataclass(frozen=True)
class Shard(Part):
    """One record is one episode."""

    format = "rl_unplugged"
    from_dqn_replay = True
    rewards_early = True

    def scan(self) -> Iterator[Outline]:
        for index, record in enumerate(read_records(self.path)):
            episode = self.parse(record)
            yield Outline(index, episode.actions, episode.rewards)

    def read(self, places: Sequence[Any]) -> Iterator[tuple[int, RawEpisode]]:
        # Each record has its own checksum, so the rest of the file need not be read.
        positions = {place: position for position, place in enumerate(places)}
        for index, record in zip(range(max(places) + 1), read_records(self.path), strict=False):
            if index in positions:
                yield positions[index], self.parse(record)

    def parse(self, record: bytes) -> RawEpisode:
        with reading(self.path):
            features = parse_example(record)
        if "o_t" in features:
            raise UnusableError(
                f"{self.path} holds shuffled transitions, from which episodes cannot be rebuilt; "
                "import the episode shards in gs://rl_unplugged/atari_episodes_ordered"
            )
        keys = next((keys for keys in _LAYOUTS if features.keys() >= set(keys)), None)
        if keys is None or not features[keys[0]] or not isinstance(features[keys[0]][0], bytes):
            raise UnusableError(f"{self.path} holds records that are not Atari episodes")
        images, (actions, rewards, discounts) = (
            features[keys[0]],
            [np.array(features[key][:]) for key in keys[1:]],
        )
        check_lengths(
            self.path, len(images), zip(keys[1:], (actions, rewards, discounts), strict=True)
        )
        terminated = ended_by_game(discounts[-1] == 0, len(images))
        return RawEpisode(decode_images(images, self.path), actions, rewards, terminated)


def recognise(path: Path) -> Part | None:
    if not _SHARD_NAME.search(path.name):
        try:
            if not is_tfrecord(path):
                return None
        except MhwaError:
            return None
    if path.name.endswith(".gstmp"):
        raise MhwaError(f"{path} is an unfinished download; finish or delete it")
    # TFDS keeps the game and the run two folders up, as `Pong_run_1/1.1.0/`.
    runs = re.findall(r"run_(\d+)", "/".join(path.parts[-3:]))
    shard = Shard(path, game_in_path(path, 2), int(runs[-1]) if runs else None)
    first = next(read_records(path), None)
    if first is None:
        raise MhwaError(f"{path} is empty")
    shard.parse(first)
    return shard
