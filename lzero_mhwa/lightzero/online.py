"""Online training: rounds of collected episodes, each followed by its share of the updates.

The stored episodes and the checkpoint are the whole state, so a run resumes with its buffer.
"""

from collections import deque
from functools import partial
from typing import Any, Protocol

import numpy as np
from easydict import EasyDict

from lzero_mhwa.lightzero.actors import Actors, Job, SerialActors
from lzero_mhwa.lightzero.training import Training
from lzero_mhwa.run import RunFolder


class Replay(Protocol):
    rounds: int
    episodes: dict[str, list[tuple[int, float]]]  # For each task, each episode's steps and return.

    def add_round(self, played: dict[str, list[Any]]) -> None:
        """Store a round's episodes on disk, and make them available to `batch`."""

    def batch(self, update: int) -> Any: ...


def train_online(cfg: EasyDict, training: Training, replay: Replay) -> None:
    learn = partial(_learn, training, replay, RunFolder(cfg.exp_name))
    if training.policy.trained.config.online.collectors:
        from lzero_mhwa.lightzero.parallel import with_parallel_actors

        with_parallel_actors(cfg, training.policy, learn)
    else:
        learn(SerialActors(training.policy))


def _learn(training: Training, replay: Replay, run: RunFolder, actors: Actors) -> None:
    config = training.policy.trained.config
    budget, asked = config.online.steps, deque[Job]()
    checks = ProgressChecks(training, run, actors)

    def steps_played() -> int:
        """On average over the tasks."""
        return sum(n for own in replay.episodes.values() for n, _ in own) // len(replay.episodes)

    def ask_for_rounds(count: int) -> None:
        usual = steps / max(replay.rounds, 1)
        while len(asked) < count and steps + usual * len(asked) < budget:
            asked.append(Job("collect", replay.rounds + len(asked)))
            actors.submit(asked[-1])

    while True:
        steps = steps_played()
        ask_for_rounds(actors.rounds_ahead)
        training.advance(config.train.updates * min(steps, budget) // budget, replay.batch)
        checks.keep_up(steps)
        ask_for_rounds(1)
        if not asked:
            break
        replay.add_round(actors.result(asked.popleft()))
        training.status = f", {steps_played():,} steps, return"
        for task, episodes in replay.episodes.items():
            mean = np.mean([value for _, value in episodes[-config.online.envs :]])
            training.writer.add_scalar(f"collected_return/{task}", mean, training.updates)
            training.status += f" {mean:.3g}"
    checks.store(wait=True)
    run.write(run.online_history, {"games": _history(replay, run)})


def _history(replay: Replay, run: RunFolder) -> dict[str, Any]:
    checks = [run.read(path)["check"] for path in run.progress_checks()]
    return {
        task: {
            "episode_steps": [steps for steps, _ in episodes],
            "episode_returns": [value for _, value in episodes],
            "checks": [{**check, "returns": check["returns"][task]} for check in checks],
        }
        for task, episodes in replay.episodes.items()
    }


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
            for task, returns in check["returns"].items():
                name, update = f"checked_return/{task}", check["update"]
                self._training.writer.add_scalar(name, np.mean(returns), update)
