"""VisualMatch (Hung et al., 2019), with the phases and rewards of the UniZero paper.

The agent sees a colour for one step, wanders among apples that are worth nothing, and then has 15
steps to touch the door of that colour. Any door ends the episode. It sees the 5x5 cells around it.
"""

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.constants import DOOR_STEPS

ACTIONS = 4
_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_FLOOR, _WALL, _APPLE, _AGENT, *_DOORS = range(7)
_COLOURS = np.array(
    [(0.8,) * 3, (0.1,) * 3, (0.55, 0.7, 0), (0.9, 0.6, 0.4), (0, 0, 1), (0, 1, 0), (1, 0, 0)],
    np.float32,
)
_SIGHT = 2
_APPLES = 10
_START = (5, 5)


def _room() -> NDArray[np.int64]:
    return np.pad(np.full((5, 9), _FLOOR), 1, constant_values=_WALL)


class VisualMatch:
    def __init__(self, memory_length: int) -> None:
        self._memory_length = memory_length

    def reset(self, seed: int) -> NDArray[np.float32]:
        self._generator = np.random.default_rng(seed)
        self._target, self._steps = self._generator.choice(_DOORS), 0
        self._grid, self._place = np.full((3, 3), self._target), (1, 1)
        return self._observe()

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool]:
        """Return the observation, the reward and whether the episode has ended."""
        self._steps += 1
        if self._steps == self._memory_length + 1:
            self._enter_hall()
        elif self._steps == 1:
            self._enter_orchard()
        else:
            row, column = (a + b for a, b in zip(self._place, _MOVES[action], strict=True))
            cell = self._grid[row, column]
            if cell != _WALL:
                self._place, self._grid[row, column] = (row, column), _FLOOR
            if cell in _DOORS:
                return self._observe(), float(cell == self._target), True
        return self._observe(), 0.0, self._steps > self._memory_length + DOOR_STEPS

    def _enter_orchard(self) -> None:
        self._grid, self._place = _room(), _START
        spots = [(r, c) for r in range(1, 6) for c in range(2 - r % 2, 10, 2) if (r, c) != _START]
        for index in self._generator.choice(len(spots), _APPLES, replace=False):
            self._grid[spots[index]] = _APPLE

    def _enter_hall(self) -> None:
        """The agent starts in a niche, whose one exit faces the middle door."""
        self._grid, self._place = _room(), _START
        self._grid[4, :4] = self._grid[4, 7:] = self._grid[5, [3, 7]] = _WALL
        self._grid[1, [2, 5, 8]] = _DOORS

    def _observe(self) -> NDArray[np.float32]:
        (row, column), size = self._place, 2 * _SIGHT + 1
        world = np.zeros(np.add(self._grid.shape, 2 * _SIGHT), np.int64)
        world[_SIGHT:-_SIGHT, _SIGHT:-_SIGHT] = self._grid
        seen = world[row : row + size, column : column + size]
        seen[_SIGHT, _SIGHT] = _AGENT
        return np.ascontiguousarray(_COLOURS[seen].transpose(2, 0, 1))
