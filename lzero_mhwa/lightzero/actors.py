"""The jobs of online training that play the game, and the serial way to have them done."""

from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple, Protocol

from easydict import EasyDict

from lzero_mhwa.data.episodes import Episode
from lzero_mhwa.lightzero.playing import check_progress, collect_segments, make_envs
from lzero_mhwa.seeding import derive_seed


class Job(NamedTuple):
    """`collect` gives round `number`'s compressed episodes; `check` gives returns."""

    kind: Literal["collect", "check"]
    number: int


class Actors(Protocol):
    rounds_ahead: int  # How many rounds can be played while the learner trains.

    def submit(self, job: Job) -> None:
        """Start a job on the model's present weights."""

    def is_done(self, job: Job) -> bool: ...

    def result(self, job: Job) -> Any:
        """Wait for a job's result, and forget it."""


def perform(job: Job, cfg: EasyDict, policy: Any) -> Any:
    config, env = policy.trained.config, EasyDict(cfg.env)
    online = config.online
    if job.kind == "check":
        # Every check plays the same seeds, which the final evaluation never does.
        seeds = [derive_seed(config.seed, "check", i) for i in range(online.evaluation_episodes)]
        steps = min(config.env.max_episode_steps, online.evaluation_steps)
        env.protocol = asdict(replace(config.env, max_episode_steps=steps))
        return check_progress(make_envs(env, seeds), policy.eval_mode)["eval_episode_return"]
    seeds = [derive_seed(config.seed, "online", job.number, i) for i in range(online.envs)]
    policy.explore(seeds)
    played = collect_segments(make_envs(env, seeds), policy.collect_mode)
    # A segment's last frame is the one after the last action.
    return [
        Episode(s.obs_segment[:-1, 0], s.action_segment, s.reward_segment[:, 0], not cut).to_bytes()
        for s, cut in played
    ]


class SerialActors:
    """Plays in the learner's process, at once."""

    rounds_ahead = 0

    def __init__(self, cfg: EasyDict, policy: Any) -> None:
        self._cfg, self._policy = cfg, policy
        self._results: dict[Job, Any] = {}

    def submit(self, job: Job) -> None:
        self._results[job] = perform(job, self._cfg, self._policy)

    def is_done(self, job: Job) -> bool:
        return True

    def result(self, job: Job) -> Any:
        return self._results.pop(job)
