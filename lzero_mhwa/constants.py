"""Sizes that the Atari protocol and the token layout fix, and where shipped files are."""

from pathlib import Path

FRAME_SIZE = 84
TOKEN_GRID = 6
FRAME_TOKENS = TOKEN_GRID * TOKEN_GRID
STEP_TOKENS = FRAME_TOKENS + 1  # A frame's tokens, then its action.
ACTION_COUNT = 18
STANDARD_EPISODE_STEPS = 27_000  # 30 minutes of play.
MAX_EPISODE_STEPS = 108_000  # JOWA's cap.
DOOR_STEPS = 15  # VisualMatch's last phase.
STEPS_PER_SECOND = 15  # 60 screens a second, four to a step.

_PACKAGE = Path(__file__).parent
# A wheel holds `configs` inside the package; a checkout holds it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
