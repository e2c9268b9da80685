"""Recording a dataset in the emulator, on every core."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path

import cv2
import numpy as np

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.episodes import Dataset, Episode, write_dataset
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.players import choose_policy, make_player
from lzero_mhwa.errors import MhwaError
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
    source = {"policy": policy, "seed": seed, "rom_md5": emulator.rom_md5, **asdict(protocol)}
    with write_dataset(path, game, emulator.legal_actions, source) as writer:
        if writer.steps < steps:
            episodes = _play_in_order(game, policy, protocol, seed, len(writer.summaries))
            with closing(episodes), progress_bar(f"Record {game}", steps, writer.steps) as bar:
                while writer.steps < steps:
                    writer.append(next(episodes))
                    bar.update(writer.steps)
    return Dataset.open(path)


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


def _play_in_order(
    game: str, policy: str, protocol: EnvConfig, seed: int, index: int
) -> Generator[bytes, None, None]:
    workers = cv2.getNumberOfCPUs()  # Unlike os.cpu_count, it honours affinity and cgroup limits.
    # Forking is unsafe once torch has started its threads.
    context = multiprocessing.get_context("spawn")
    stop_reader, stop_writer = context.Pipe(duplex=False)
    pending: deque[Future[bytes]] = deque()
    with (
        ProcessPoolExecutor(workers, context, _start_worker, (stop_reader,)) as pool,
        stop_writer,
    ):
        try:
            while True:
                while len(pending) < 3 * workers:
                    pending.append(
                        pool.submit(_play_compressed, game, policy, protocol, seed, index)
                    )
                    index += 1
                yield pending.popleft().result()
        except BrokenProcessPool as error:
            raise MhwaError("an emulator process died; rerun the command to go on") from error


def _start_worker(stop: Connection) -> None:
    """Exit as soon as the parent closes the pipe, which a killed parent does too."""

    def exit_when_stopped() -> None:
        stop.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)
    threading.Thread(target=exit_when_stopped, daemon=True).start()
