"""Players that record datasets.

The scripts read the console's RAM, but react only to what the screen shows too, so an agent that
sees frames can learn from them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.joystick import FIRE, LEFT, NOOP, RIGHT, UP, joystick_action
from lzero_mhwa.errors import MhwaError

# The share of random actions goes round this list from one episode to the next.
MISTAKE_RATES = (0.05, 0.4, 0.1, 0.25, 0.0, 0.6, 0.15, 0.3)


def _toward(offset: int, tolerance: int) -> int:
    return (offset > tolerance) - (offset < -tolerance)


def _boxing(ram: Sequence[int]) -> int:
    """Close in level with the opponent, where punches miss, then step aside and strike."""
    across, down = ram[33] - ram[32], ram[35] - ram[34]
    arm_is_out = max(ram[55], ram[57]) > 32
    wanted_gap = 4 if arm_is_out or abs(across) > 22 else 16
    offset = down - (wanted_gap if down >= 0 else -wanted_gap)
    in_reach = abs(across) <= 26 and 7 <= abs(down) <= 26
    return joystick_action(_toward(across, 18), _toward(offset, 3), in_reach and not arm_is_out)


def _pong(ram: Sequence[int]) -> int:
    """Follow the ball. RIGHT moves the paddle up."""
    ball, paddle = ram[54], ram[60]
    offset = (ball if ball else 115) - paddle - 8
    return (RIGHT, NOOP, LEFT)[_toward(offset, 8) + 1]


def _breakout(ram: Sequence[int]) -> int:
    """Follow the ball, and otherwise hold FIRE, which serves the next one."""
    if not ram[101]:
        return FIRE
    return (LEFT, FIRE, RIGHT)[_toward(ram[99] - ram[72] - 6, 4) + 1]


def _freeway(ram: Sequence[int]) -> int:
    """Run straight across."""
    return UP


SCRIPTS: dict[str, Callable[[Sequence[int]], int]] = {
    "Boxing": _boxing,
    "Breakout": _breakout,
    "Freeway": _freeway,
    "Pong": _pong,
}


def choose_policy(game: str, policy: str) -> str:
    """Resolve `auto`, and refuse a script that does not exist."""
    if policy == "none":
        raise MhwaError(f"there is no data for {game}; import it, and pass it with --data")
    if policy == "auto":
        return "scripted" if game in SCRIPTS else "random"
    if policy == "scripted" and game not in SCRIPTS:
        raise MhwaError(
            f"{game} has no scripted player ({', '.join(SCRIPTS)} do); use the random policy"
        )
    return policy


def make_player(emulator: AtariGame, policy: str, episode: int, seed: int) -> Callable[[], int]:
    generator = np.random.default_rng(seed)
    legal = emulator.legal_actions
    mistake_rate = MISTAKE_RATES[episode % len(MISTAKE_RATES)] if policy == "scripted" else 1

    def play() -> int:
        if generator.random() < mistake_rate:
            return legal[generator.integers(len(legal))]
        return SCRIPTS[emulator.game.name](emulator.ram())

    return play
