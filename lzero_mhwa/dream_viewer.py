"""Watching the dream beside the game, and playing inside it."""

import os

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.agent import Agent
from lzero_mhwa.analysis.pictures import tile
from lzero_mhwa.constants import FRAME_SIZE, STEPS_PER_SECOND
from lzero_mhwa.dream import DreamEnv
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.joystick import joystick_action
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.quiet import quiet_imports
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
    agent = Agent(trained, dream.game)
    emulator = AtariGame(dream.game, trained.config.env, trained.roms.get(dream.game))
    frames, images = [emulator.reset(seed)], []
    actions: list[int] = []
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


def play_with_keyboard(dream: DreamEnv, seed: int) -> float:
    """Play in a window until Escape is pressed, and return the last dream's score."""
    with quiet_imports():
        import pygame

    pygame.display.init()
    try:
        # With no screen, SDL quietly draws off-screen, where nobody could press Escape.
        driver = pygame.display.get_driver()
        if driver in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise MhwaError("playing needs a screen and there is none; omit --play to get a clip")
        window = pygame.display.set_mode((FRAME_SIZE * _WINDOW_ZOOM,) * 2)
        clock, score = pygame.time.Clock(), 0.0
        held: set[int] = set()
        dream.reset(seed=seed)
        while True:
            pressed = set(held)  # A tap that ends before the next step still counts.
            for event in pygame.event.get():
                if event.type == pygame.QUIT:
                    return score
                if event.type == pygame.KEYDOWN:
                    held.add(event.key)
                    pressed.add(event.key)
                if event.type == pygame.KEYUP:
                    held.discard(event.key)
            if pygame.K_ESCAPE in pressed:
                return score
            action = joystick_action(
                (pygame.K_RIGHT in pressed) - (pygame.K_LEFT in pressed),
                (pygame.K_DOWN in pressed) - (pygame.K_UP in pressed),
                pygame.K_SPACE in pressed,
            )
            _, reward, terminated, timed_out, _ = dream.step(action)
            score += reward
            if terminated or timed_out or pygame.K_r in pressed:
                dream.reset()
                score = 0.0
            picture = pygame.surfarray.make_surface(dream.render().swapaxes(0, 1))
            window.blit(pygame.transform.scale(picture, window.get_size()), (0, 0))
            pygame.display.set_caption(f"{dream.game} {score:+.1f} (arrows, space, R, Esc)")
            pygame.display.flip()
            clock.tick(STEPS_PER_SECOND)
    finally:
        pygame.quit()
