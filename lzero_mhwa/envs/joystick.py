"""ALE's 18 action ids."""

NOOP, FIRE, UP, RIGHT, LEFT, DOWN = range(6)
_MOVES = (  # Rows go from up to down, and columns from left to right.
    (7, UP, 6),
    (LEFT, NOOP, RIGHT),
    (9, DOWN, 8),
)


def joystick_action(rightward: int, downward: int, fire: bool) -> int:
    """The id for a stick position (each of -1, 0 and 1) and the button."""
    move = _MOVES[downward + 1][rightward + 1]
    if not fire:
        return move
    return FIRE if move == NOOP else move + 8
