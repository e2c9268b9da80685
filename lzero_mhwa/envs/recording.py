"""Recording a dataset in the emulator, on every core."""

from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.episodes import Dataset, Episode, write_dataset
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.players import choose_policy, make_player
from lzero_mhwa.envs.workers import core_count, map_in_order
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.seeding import derive_seed


def record_dataset(
    path: Path, game: str, steps: int, policy: str, protocol: EnvConfig, seed: int
) -> Dataset:
    """Record whole episodes until there are at least `steps` steps, keeping any already there.

    Episode i depends only on the settings and on i, so neither the number of cores nor an
    interruption changes the dataset.
    """
    emulator = AtariGame(game, protocol)
    game = emulator.game.name
    policy = choose_policy(game, policy)
    emulator.reset(0)
    source = describe_recording(policy, seed, emulator.rom_md5, protocol)
    with write_dataset(path, game, emulator.legal_actions, source) as writer:
        if writer.steps < steps:
            play = partial(_play_compressed, game, policy, protocol, seed)
            episodes = map_in_order(play, count(len(writer.summaries)), core_count())
            with closing(episodes), progress_bar(f"Record {game}", steps, writer.steps) as bar:
                while writer.steps < steps:
                    writer.append(next(episodes))
                    bar.update(writer.steps)
    return Dataset.open(path)


def describe_recording(
    policy: str, seed: int, rom_md5: str, protocol: EnvConfig
) -> dict[str, object]:
    return {
        "policy": policy,
        "seed": seed,
        "rom_md5": rom_md5,
        "sticky_actions": protocol.sticky_actions,
        "max_episode_steps": protocol.max_episode_steps,
    }


def play_episode(game: str, policy: str, protocol: EnvConfig, seed: int, index: int) -> Episode:
    emulator = AtariGame(game, protocol)
    frames = [emulator.reset(derive_seed(seed, "record", game, index))]
    player = make_player(emulator, policy, index, derive_seed(seed, "player", game, index))
    actions, rewards = [], []
    while True:
        actions.append(player())
        step = emulator.step(actions[-1])
        rewards.append(step.reward)
        if step.terminated or step.timed_out:
            return Episode(
                np.stack(frames), np.array(actions), np.array(rewards, np.float32), step.terminated
            )
        frames.append(step.frame)


def _play_compressed(game: str, policy: str, protocol: EnvConfig, seed: int, index: int) -> bytes:
    return play_episode(game, policy, protocol, seed, index).to_bytes()
