"""The jobs of online training that play the game, and the serial way to have them done."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol

from lzero_mhwa.lightzero.playing import check_progress, collect_segments, make_envs
from lzero_mhwa.seeding import derive_seed


class Job(NamedTuple):
    """For each task, `collect` gives round `number`'s packed episodes, and `check` returns."""

    kind: Literal["collect", "check"]
    number: int


class Actors(Protocol):
    rounds_ahead: int  # How many rounds can be played while the learner trains.

    def submit(self, job: Job) -> None:
        """Start a job on the model's present weights."""

    def is_done(self, job: Job) -> bool: ...

    def result(self, job: Job) -> dict[str, list[Any]]:
        """Wait for a job's result, and forget it."""


def perform(job: Job, policy: Any) -> dict[str, list[Any]]:
    if job.kind == "check":
        return {task: _check(policy, task) for task in policy.tasks}
    return {task: _collect(policy, task, job.number) for task in policy.tasks}


def _check(policy: Any, task: str) -> list[float]:
    config = policy.trained.config
    # Every check plays the same seeds, which the final evaluation never does.
    seeds = [derive_seed(config.seed, "check", i) for i in range(config.online.evaluation_episodes)]
    steps = min(config.env.max_episode_steps, config.online.evaluation_steps)
    envs = make_envs(policy.env_config(task, replace(config.env, max_episode_steps=steps)), seeds)
    policy.play(task)
    return check_progress(envs, policy.eval_mode)["eval_episode_return"]


def _collect(policy: Any, task: str, number: int) -> list[Any]:
    config = policy.trained.config
    seeds = [derive_seed(config.seed, "online", number, i) for i in range(config.online.envs)]
    policy.explore(task, seeds)
    played = collect_segments(
        make_envs(policy.env_config(task, config.env), seeds), policy.collect_mode
    )
    return [policy.pack(segment, timed_out) for segment, timed_out in played]


class SerialActors:
    """Plays in the learner's process, at once."""

    rounds_ahead = 0

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._results: dict[Job, dict[str, list[Any]]] = {}

    def submit(self, job: Job) -> None:
        self._results[job] = perform(job, self._policy)

    def is_done(self, job: Job) -> bool:
        return True

    def result(self, job: Job) -> dict[str, list[Any]]:
        return self._results.pop(job)
