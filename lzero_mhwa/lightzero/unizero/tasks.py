"""The tasks that it can learn, as registered environments."""

import json
from contextlib import closing
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from easydict import EasyDict
from numpy.typing import NDArray

from lzero_mhwa.config import Config, EnvConfig
from lzero_mhwa.constants import ACTION_COUNT
from lzero_mhwa.envs import visual_match
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.lightzero.players import atari_env_config
from lzero_mhwa.lightzero.playing import env_class
from lzero_mhwa.lightzero.upstream import ENV_REGISTRY, BaseEnv, BaseEnvTimestep, spaces
from lzero_mhwa.quiet import quiet_imports

_CARTPOLE = {
    "type": "cartpole_lightzero",
    "import_names": ["zoo.classic_control.cartpole.envs.cartpole_lightzero_env"],
}


class Spaces(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    actions: int


def task_env_config(config: Config, task: str, rules: EnvConfig) -> EasyDict:
    settings = config.unizero
    if settings.task == "atari":
        view = {"size": settings.image_size, "gray": settings.gray}
        if len(config.games) > 1:  # Games that share a model share ALE's 18 actions.
            return atari_env_config(task, rules, view=view, legal_actions=[*range(ACTION_COUNT)])
        emulator = AtariGame(task, rules)
        emulator.reset(0)
        return atari_env_config(task, rules, view=view, action_count=len(emulator.legal_actions))
    cfg = EasyDict(type="mhwa_task", max_steps=rules.max_episode_steps)
    if settings.task == "visual_match":
        cfg.memory_length = settings.memory_length
    else:
        cfg.inner = json.dumps(_CARTPOLE) if settings.task == "cartpole" else settings.env
    return cfg


def find_spaces(config: Config) -> Spaces:
    cfg = task_env_config(config, config.tasks[0], config.env)
    with closing(env_class(cfg)(cfg)) as env:
        first = env.reset()
    seen = first["observation"]
    return Spaces(seen.shape, seen.dtype.name, len(first["action_mask"]))


class _LightZeroTask:
    """One of LightZero's environments, seeded, and with time-outs told from ends."""

    def __init__(self, described: dict[str, Any]) -> None:
        with quiet_imports():
            # The name comes from a settings file, which must not be able to run other code.
            for name in described.get("import_names", ()):
                if name.startswith("zoo.") and ".envs." in name:
                    import_module(name)
        if described["type"] not in ENV_REGISTRY:
            raise MhwaError(
                f"the environment {described['type']} is not registered; import it first"
            )
        kind = ENV_REGISTRY[described["type"]]
        self._env = kind(EasyDict({**getattr(kind, "config", {}), **described}))
        self.close = self._env.close

    def reset(self, seed: int) -> dict[str, Any]:
        self._env.seed(seed, dynamic_seed=False)
        with quiet_imports():
            self._env.reset()
            # Several of them never pass their seed on to the Gymnasium environment inside.
            inner = getattr(self._env, "_env", None)
            if hasattr(inner, "unwrapped") and inner is not None:
                inner.unwrapped.np_random = np.random.default_rng(seed)
            self._limit = getattr(getattr(inner, "spec", None), "max_episode_steps", None)
            first: dict[str, Any] = self._env.reset()
        return first

    def step(self, action: int, steps: int) -> tuple[dict[str, Any], float, bool, bool]:
        obs, reward, done, info = self._env.step(np.array([action]))
        cut = done and (steps == self._limit or bool(info.get("TimeLimit.truncated")))
        return obs, float(np.asarray(reward).item()), done and not cut, cut


class _VisualMatchTask:
    def __init__(self, memory_length: int) -> None:
        self._game = visual_match.VisualMatch(memory_length)

    def reset(self, seed: int) -> dict[str, Any]:
        return self._wrap(self._game.reset(seed))

    def step(self, action: int, steps: int) -> tuple[dict[str, Any], float, bool, bool]:
        seen, reward, ended = self._game.step(action)
        return self._wrap(seen), reward, ended, False

    def close(self) -> None:
        """It holds nothing but memory."""

    @staticmethod
    def _wrap(seen: NDArray[np.float32]) -> dict[str, Any]:
        return {"observation": seen, "action_mask": np.ones(visual_match.ACTIONS, np.int8)}


class TaskEnv(BaseEnv):
    """A task other than Atari, with the same outcomes and attributes as `AtariEnv`."""

    reward_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    rom_md5, clip, timed_out = None, (), False

    def __init__(self, cfg: EasyDict) -> None:
        self._max_steps, self._seed = cfg.max_steps, 0
        self._task = (
            _LightZeroTask(json.loads(cfg.inner))
            if "inner" in cfg
            else _VisualMatchTask(cfg.memory_length)
        )
        first = self.reset()
        self.observation_space = spaces.Box(-np.inf, np.inf, first["observation"].shape, np.float32)
        self.action_space = spaces.Discrete(len(first["action_mask"]))

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seed = seed

    def reset(self) -> dict[str, Any]:
        self._return, self._steps = 0.0, 0
        return self._observe(self._task.reset(self._seed))

    def step(self, action: Any) -> BaseEnvTimestep:
        self._steps += 1
        obs, reward, ended, cut = self._task.step(int(np.asarray(action).item()), self._steps)
        self._return += reward
        self.timed_out = not ended and (cut or self._steps >= self._max_steps)
        outcome = {"steps": self._steps, "timed_out": int(self.timed_out)}
        done = ended or self.timed_out
        info = {"eval_episode_return": self._return, "episode_info": outcome} if done else {}
        return BaseEnvTimestep(self._observe(obs), np.array([reward], np.float32), done, info)

    def _observe(self, obs: dict[str, Any]) -> dict[str, Any]:
        if obs["action_mask"] is None or obs.get("to_play", -1) != -1:
            raise MhwaError("unizero_mhwa needs a one-player task with discrete actions")
        seen = np.asarray(obs["observation"], np.float32)
        return {
            "observation": seen,
            "action_mask": obs["action_mask"],
            "to_play": -1,
            "timestep": self._steps,
        }

    def close(self) -> None:
        self._task.close()

    def __repr__(self) -> str:
        return "MHWA task"


ENV_REGISTRY.register("mhwa_task", TaskEnv)
