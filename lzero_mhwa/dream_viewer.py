"""Watching the dream beside the game, and playing inside it."""

import itertools
import os
import warnings

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.agent import Agent
from lzero_mhwa.analysis.pictures import tile
from lzero_mhwa.dream import DreamEnv
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.joystick import joystick_action
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import Trained

_CLIP_ZOOM, _WINDOW_ZOOM = 3, 7


def side_by_side(
    trained: Trained, dream: DreamEnv, steps: int, wake_every: int
) -> list[NDArray[np.uint8]]:
    """The agent plays the game on the left, and the dream on the right gets the same actions.

    Every `wake_every` steps the dream starts again from the real frames.
    """
    seed = derive_seed(trained.config.seed, "dream")
    agent, emulator = Agent(trained, dream.game), AtariGame(dream.game, trained.config.env)
    frames, actions, images = [emulator.reset(seed)], [], []
    kept = trained.config.model.context_frames
    with progress_bar(f"Dream {dream.game}", steps) as bar:
        for index in range(steps):
            if index % wake_every == 0:
                dream.reset(seed=seed + index, options={"frames": frames, "actions": actions})
            action = agent.act(frames[-1])
            step = emulator.step(action)
            frames, actions = [*frames, step.frame][-kept - 1 :], [*actions, action][-kept:]
            pair = tile(np.stack([step.frame, dream.step(action)[0]])[None])
            images.append(pair.repeat(_CLIP_ZOOM, 0).repeat(_CLIP_ZOOM, 1))
            bar.update(index + 1)
            if step.terminated or step.timed_out:
                break
    return images


def play_with_keyboard(dream: DreamEnv, seed: int) -> None:
    """Open a window. Arrow keys move, the space bar fires, and Escape leaves."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with warnings.catch_warnings(action="ignore"):
        import pygame
        from gymnasium.utils.play import play

    # With no screen, SDL would quietly draw off-screen, and nobody could press Escape.
    pygame.display.init()
    if (
        pygame.display.get_driver() in ("offscreen", "dummy")
        and "SDL_VIDEODRIVER" not in os.environ
    ):
        raise MhwaError("playing needs a screen, and there is none; leave out --play to get a clip")
    across = {(): 0, (pygame.K_RIGHT,): 1, (pygame.K_LEFT,): -1}
    down = {(): 0, (pygame.K_DOWN,): 1, (pygame.K_UP,): -1}
    fire = {(): False, (pygame.K_SPACE,): True}
    keys = {
        (*x, *y, *button): joystick_action(across[x], down[y], fire[button])
        for x, y, button in itertools.product(across, down, fire)
    }
    play(dream, zoom=_WINDOW_ZOOM, keys_to_action=keys, seed=seed)
