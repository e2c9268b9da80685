"""Online training: rounds of collected episodes, each followed by its share of the updates.

The stored episodes and the checkpoint are the whole state, so a run resumes with its buffer.
"""

from collections import deque
from typing import Any

import numpy as np

from lzero_mhwa.data.episodes import DatasetWriter, write_dataset
from lzero_mhwa.data.tokens import step_records
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.recording import describe_recording
from lzero_mhwa.learning.losses import window_length
from lzero_mhwa.lightzero.actors import Actors, Job
from lzero_mhwa.lightzero.buffer import EpisodeBuffer
from lzero_mhwa.lightzero.dataset import WindowDataset
from lzero_mhwa.lightzero.training import Training
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import Trained


def train_online(
    training: Training, offline: WindowDataset, run: RunFolder, actors: Actors
) -> None:
    trained: Trained = training.policy.trained
    config, (game,) = trained.config, trained.model.games
    rom_md5 = AtariGame(game, config.env, trained.roms.get(game)).rom_md5
    source = describe_recording("online", config.seed, rom_md5, config.env)
    legal_actions = trained.model.legal_actions[game]
    with write_dataset(run.online_dataset, game, legal_actions, source) as writer:
        replay = Replay(trained, offline, writer)
        checks = ProgressChecks(training, run, actors)
        budget, asked = config.online.steps, deque[Job]()

        def ask_for_rounds(count: int) -> None:
            usual = replay.steps / max(replay.rounds, 1)
            while len(asked) < count and replay.steps + usual * len(asked) < budget:
                asked.append(Job("collect", replay.rounds + len(asked)))
                actors.submit(asked[-1])

        while True:
            ask_for_rounds(actors.rounds_ahead)
            training.advance(
                config.train.updates * min(replay.steps, budget) // budget, replay.batch
            )
            checks.keep_up(replay.steps)
            ask_for_rounds(1)
            if not asked:
                break
            replay.add_round(actors.result(asked.popleft()))
            mean = np.mean(
                [episode.total_reward for episode in writer.summaries[-config.online.envs :]]
            )
            training.writer.add_scalar("online/collected_return", mean, training.updates)
            training.status = f", {replay.steps:,} steps, return {mean:.1f}"
        checks.store(wait=True)


class Replay:
    """Batches that mix the offline data, which is never evicted, with the newest online steps."""

    def __init__(self, trained: Trained, offline: WindowDataset, writer: DatasetWriter) -> None:
        self._config, self._tokenizer = trained.config, trained.tokenizer
        self._offline, self._writer = offline, writer
        online = self._config.online
        self.buffer = EpisodeBuffer(online.capacity)
        # A round that was cut short counts once it has been played again.
        self.rounds = len(writer.summaries) // online.envs
        lengths = [episode.steps for episode in writer.summaries[: self.rounds * online.envs]]
        self.steps = sum(lengths)
        kept = int(np.searchsorted(np.cumsum(lengths[::-1]), online.capacity, "right"))
        self._load(range(len(lengths))[-max(kept, 1) :])

    def add_round(self, episodes: list[bytes]) -> None:
        first = self.rounds * len(episodes)
        for episode in episodes[len(self._writer.summaries) - first :]:
            self._writer.append(episode)
        self.rounds, self.steps = self.rounds + 1, self._writer.steps
        self._load(range(first, first + len(episodes)))

    def _load(self, indices: range) -> None:
        for episode in map(self._writer.episode, indices):
            self.buffer.push(step_records(episode, self._tokenizer.encode(episode.frames)))

    def batch(self, update: int) -> Windows:
        config = self._config
        size, share = config.train.batch_size, config.online.offline_share
        # Rounding the running total keeps the ratio exact over updates, at any batch size.
        offline = round(size * share * (update + 1)) - round(size * share * update)
        length = window_length(config.model.context_frames, config.loss)
        seed = derive_seed(config.seed, "replay", update)
        records = self.buffer.sample(size - offline, length, seed)
        online = Windows.from_records(records, np.zeros(len(records), np.int64))
        return Windows.join([self._offline.batch(update, offline), online])


class ProgressChecks:
    """Short evaluations, evenly spread over the updates, each stored in a file of its own."""

    def __init__(self, training: Training, run: RunFolder, actors: Actors) -> None:
        self._training, self._run, self._actors = training, run, actors
        self._pending: dict[Job, dict[str, Any]] = {}

    def keep_up(self, steps: int) -> None:
        config, updates = self._training.policy.trained.config, self._training.updates
        job = Job("check", config.online.evaluations * updates // config.train.updates)
        known = job in self._pending or self._run.progress_check(job.number).exists()
        if config.online.evaluations and not known:
            self._pending[job] = {"update": updates, "steps": steps}
            self._actors.submit(job)
        self.store(wait=False)

    def store(self, wait: bool) -> None:
        for job in [job for job in self._pending if wait or self._actors.is_done(job)]:
            check = {**self._pending.pop(job), "returns": self._actors.result(job)}
            self._run.write(self._run.progress_check(job.number), {"check": check})
            mean = np.mean(check["returns"])
            self._training.writer.add_scalar("online/checked_return", mean, check["update"])
