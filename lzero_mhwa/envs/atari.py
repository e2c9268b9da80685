"""An Atari game under DQN Replay's protocol."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cv2
import numpy as np
from ale_py import ALEInterface, LoggerMode
from numpy.typing import NDArray

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.constants import FRAME_SIZE
from lzero_mhwa.envs.roms import choose_rom, find_rom, md5_of
from lzero_mhwa.games import find_game

FRAME_SKIP = 4


class Step(NamedTuple):
    frame: NDArray[np.uint8]
    reward: float
    terminated: bool
    timed_out: bool


class View(NamedTuple):
    """How LightZero's agents see a game."""

    size: int
    gray: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1 if self.gray else 3, self.size, self.size


def shrink_screen(screen: NDArray[np.uint8], size: int = FRAME_SIZE) -> NDArray[np.uint8]:
    small = cv2.resize(screen, (size, size), interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.uint8)


class AtariGame:
    """84x84 gray frames, ALE's 18 action ids, raw rewards and seeded sticky actions.

    There are no no-op starts and no FIRE on reset, and losing a life does not end the episode.
    `recorded_on` is the md5 of the ROM that an agent's data came from. `view` needs `colour`.
    """

    def __init__(
        self, game: str, protocol: EnvConfig, recorded_on: str | None = None, colour: bool = False
    ) -> None:
        self._colour = colour
        self.game = find_game(game)
        self._rom = choose_rom(self.game, recorded_on, protocol)
        self.rom_md5 = md5_of(self._rom)
        self._supplied_rom = self._rom != find_rom(self.game.rom_id)
        if self._supplied_rom:  # ALE knows it by its file name alone, and exits if that is wrong.
            self._scratch = TemporaryDirectory()
            self._rom = shutil.copyfile(
                self._rom, Path(self._scratch.name, f"{self.game.rom_id}.bin")
            )
        self._max_steps = protocol.max_episode_steps
        self._steps = 0
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ALEInterface()
        self._ale.setFloat("repeat_action_probability", protocol.sticky_actions)

    def reset(self, seed: int) -> NDArray[np.uint8]:
        """Start an episode that depends on `seed` and on nothing played before."""
        self._ale.setInt("random_seed", seed)
        if self._supplied_rom:
            # atari-py drew the console's power-on state from the seed, where ale-py fixes it.
            # Assault's enemies depend on that state.
            self._ale.setInt("system_random_seed", seed)
        self._ale.loadROM(str(self._rom))  # ALE reads its seed only here.
        self._ale.reset_game()
        self._steps = 0
        self._screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._colour_screens = np.zeros((*self._screens.shape, 3), np.uint8)
        self._capture(0)
        return self._frame()

    def step(self, action: int) -> Step:
        reward = 0.0
        for repeat in range(FRAME_SKIP):
            reward += self._ale.act(action)
            if repeat >= FRAME_SKIP - 2:
                self._capture(repeat % 2)
        self._steps += 1
        terminated = self._ale.game_over()
        timed_out = not terminated and self._steps >= self._max_steps
        return Step(self._frame(), reward, terminated, timed_out)

    def _capture(self, slot: int) -> None:
        self._ale.getScreenGrayscale(self._screens[slot])
        if self._colour:
            self._ale.getScreenRGB(self._colour_screens[slot])

    def view(self, view: View) -> NDArray[np.uint8]:
        """The present frame as LightZero's wrappers make it: pooled in colour, channels first."""
        pooled: Any = np.maximum(self._colour_screens[0], self._colour_screens[1])
        small = shrink_screen(
            cv2.cvtColor(pooled, cv2.COLOR_RGB2GRAY) if view.gray else pooled, view.size
        )
        return np.ascontiguousarray(np.atleast_3d(small).transpose(2, 0, 1))

    def _frame(self) -> NDArray[np.uint8]:
        # Many games draw a sprite on every other screen only.
        return shrink_screen(np.maximum(self._screens[0], self._screens[1]))

    @property
    def legal_actions(self) -> list[int]:
        """The game's minimal action set, as ids among the 18. Known after the first reset."""
        return [action.value for action in self._ale.getMinimalActionSet()]

    @property
    def full_actions(self) -> list[int]:
        """Gymnasium's full action space: all 18, except in Skiing and LostLuggage."""
        return [action.value for action in self._ale.getLegalActionSet()]

    def screen(self) -> NDArray[np.uint8]:
        """The screen in colour and at full size, for people to watch."""
        return np.asarray(self._ale.getScreenRGB(), np.uint8)

    def ram(self) -> list[int]:
        """The console's 128 bytes, for scripted players. Agents never see them."""
        ram: list[int] = self._ale.getRAM().tolist()
        return ram
