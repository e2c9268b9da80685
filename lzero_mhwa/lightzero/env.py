"""The Atari environment in DI-engine's registry, with LightZero's observation layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from easydict import EasyDict
from numpy.typing import NDArray

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.constants import ACTION_COUNT, FRAME_SIZE
from lzero_mhwa.data.episodes import Episode
from lzero_mhwa.envs.atari import AtariGame, View
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.lightzero.upstream import ENV_REGISTRY, BaseEnv, BaseEnvTimestep, spaces
from lzero_mhwa.seeding import derive_seed


def playable_actions(game: AtariGame, cfg: Mapping[str, Any]) -> list[int]:
    """ALE's ids of the actions that an agent may choose: its own, or one of the game's two sets."""
    if "action_count" not in cfg:
        return list(cfg.get("legal_actions", game.legal_actions))
    for actions in game.legal_actions, game.full_actions:
        if len(actions) == cfg["action_count"]:
            return actions
    raise MhwaError(f"{game.game.name} has no set of {cfg['action_count']} actions")


class AtariEnv(BaseEnv):
    """Besides `game` and `protocol`, `cfg` may hold:

    - `recorded_on`: the md5 of the ROM to play.
    - `view`, `action_count`: see frames and number actions as LightZero's Atari environment does.
    - `clip_steps`: keep so many colour screens in `clip`.
    - `record`: leave each finished episode, with our frames and ALE's ids, in `episode`.
    """

    observation_space = spaces.Box(0, 255, (1, FRAME_SIZE, FRAME_SIZE), np.uint8)
    action_space = spaces.Discrete(ACTION_COUNT)
    reward_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, cfg: EasyDict) -> None:
        self._cfg = cfg
        self._view = view = View(**cfg.view) if "view" in cfg else None
        rules = EnvConfig(**cfg.get("protocol", {}))
        self._game = AtariGame(cfg.game, rules, cfg.get("recorded_on"), colour=view is not None)
        if view:
            self.observation_space = spaces.Box(0, 255, view.shape, np.uint8)
        self.action_space = spaces.Discrete(cfg.get("action_count", ACTION_COUNT))
        self.rom_md5 = self._game.rom_md5
        self.clip: list[NDArray[np.uint8]] = []
        self.timed_out = False
        self.episode: Episode | None = None
        self.seed(0)

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """With `dynamic_seed`, each finished episode is followed by a different one."""
        self._seed, self._dynamic_seed = seed, dynamic_seed
        self._episodes = 0

    def reset(self) -> dict[str, Any]:
        self._frame = self._game.reset(derive_seed(self._seed, "play", self._episodes))
        playable = playable_actions(self._game, self._cfg)
        self._ids = playable if "action_count" in self._cfg else list(range(ACTION_COUNT))
        self._mask = np.isin(self._ids, playable).astype(np.int8)
        self._return, self._steps = 0.0, 0
        self._recorded: list[tuple[NDArray[np.uint8], int, np.float32]] = []
        self.clip = []
        return self._observe()

    def step(self, action: Any) -> BaseEnvTimestep:
        action = self._ids[int(np.asarray(action).item())]
        step = self._game.step(action)
        self._return += step.reward
        self._steps += 1
        if self._steps <= self._cfg.get("clip_steps", 0):
            self.clip.append(self._game.screen())
        if self._cfg.get("record"):
            self._recorded.append((self._frame, action, np.float32(step.reward)))
        self._frame = step.frame
        self.timed_out = step.timed_out  # LightZero's collector drops `info`.
        done = step.terminated or step.timed_out
        info = {}
        if done:
            self._episodes += self._dynamic_seed
            outcome = {"steps": self._steps, "timed_out": int(step.timed_out)}
            info = {"eval_episode_return": self._return, "episode_info": outcome}
        if done and self._recorded:
            frames, actions, rewards = map(np.array, zip(*self._recorded, strict=True))
            self.episode, self._recorded = Episode(frames, actions, rewards, step.terminated), []
        return BaseEnvTimestep(self._observe(), np.array([step.reward], np.float32), done, info)

    def _observe(self) -> dict[str, Any]:
        return {
            "observation": self._game.view(self._view) if self._view else self._frame[None],
            "action_mask": self._mask,
            "to_play": -1,
            "timestep": self._steps,
        }

    def close(self) -> None:
        """The emulator holds nothing but memory."""

    def __repr__(self) -> str:
        return f"MHWA Atari({self._game.game.name})"


ENV_REGISTRY.register("mhwa_atari", AtariEnv)
