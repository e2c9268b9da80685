"""The Atari environment in DI-engine's registry, with LightZero's observation layout."""

from typing import Any

import numpy as np
from easydict import EasyDict
from numpy.typing import NDArray

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.constants import ACTION_COUNT, FRAME_SIZE
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.lightzero.upstream import ENV_REGISTRY, BaseEnv, BaseEnvTimestep, spaces
from lzero_mhwa.seeding import derive_seed


class AtariEnv(BaseEnv):
    """`clip` holds the colour screens of an episode's first `cfg.clip_steps` steps."""

    observation_space = spaces.Box(0, 255, (1, FRAME_SIZE, FRAME_SIZE), np.uint8)
    action_space = spaces.Discrete(ACTION_COUNT)
    reward_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, cfg: EasyDict) -> None:
        self._game = AtariGame(
            cfg.game, EnvConfig(**cfg.get("protocol", {})), cfg.get("recorded_on")
        )
        self._clip_steps = cfg.get("clip_steps", 0)
        self.clip: list[NDArray[np.uint8]] = []
        self.timed_out = False
        self.seed(0)

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """With `dynamic_seed`, each finished episode is followed by a different one."""
        self._seed, self._dynamic_seed = seed, dynamic_seed
        self._episodes = 0

    def reset(self) -> dict[str, Any]:
        frame = self._game.reset(derive_seed(self._seed, "play", self._episodes))
        self._mask = np.isin(np.arange(ACTION_COUNT), self._game.legal_actions).astype(np.int8)
        self._return, self._steps = 0.0, 0
        self.clip = []
        return self._observe(frame)

    def step(self, action: Any) -> BaseEnvTimestep:
        step = self._game.step(int(np.asarray(action).item()))
        self._return += step.reward
        self._steps += 1
        if self._steps <= self._clip_steps:
            self.clip.append(self._game.screen())
        self.timed_out = step.timed_out  # LightZero's collector drops `info`.
        done = step.terminated or step.timed_out
        info = {}
        if done:
            self._episodes += self._dynamic_seed
            outcome = {"steps": self._steps, "timed_out": int(step.timed_out)}
            info = {"eval_episode_return": self._return, "episode_info": outcome}
        reward = np.array([step.reward], np.float32)
        return BaseEnvTimestep(self._observe(step.frame), reward, done, info)

    def _observe(self, frame: NDArray[np.uint8]) -> dict[str, Any]:
        return {
            "observation": frame[None],
            "action_mask": self._mask,
            "to_play": -1,
            "timestep": self._steps,
        }

    def close(self) -> None:
        """The emulator holds nothing but memory."""

    def __repr__(self) -> str:
        return f"MHWA Atari({self._game.game.name})"


ENV_REGISTRY.register("mhwa_atari", AtariEnv)
