"""The table of games: names, ROM ids and the scores that normalise results."""

import csv
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from lzero_mhwa.constants import CONFIGS
from lzero_mhwa.errors import MhwaError, unknown_name

_GYM_DECORATION = re.compile(r"^ale/|(noframeskip|deterministic)?-v\d+$")


@dataclass(frozen=True)
class Game:
    name: str
    rom_id: str
    random_score: float | None
    human_score: float | None
    # DQN Replay was recorded on atari-py 0.2.5, which had other ROMs for some games.
    old_rom_md5: str
    old_rom_differs: bool  # Whether its screens or rewards differ from today's ROM's.
    first_frame: str  # Hashes of the two reset screens; empty where those are blank.
    old_first_frame: str

    def human_normalized(self, score: float) -> float | None:
        """Map random play to 0 and human play to 1, where those scores are published."""
        if self.random_score is None or self.human_score is None:
            return None
        return (score - self.random_score) / (self.human_score - self.random_score)


@cache
def all_games() -> dict[str, Game]:
    """Every game, by its name in lower case."""
    with (CONFIGS / "games.csv").open(encoding="utf-8", newline="") as table:
        return {
            row["game"].lower(): Game(
                row["game"],
                row["rom"],
                float(row["random"]) if row["random"] else None,
                float(row["human"]) if row["human"] else None,
                row["old_rom_md5"],
                bool(row["old_rom_differs"]),
                row["first_frame"],
                row["old_first_frame"],
            )
            for row in csv.DictReader(table)
        }


def hash_frame(pixels: bytes) -> str:
    return hashlib.sha256(pixels).hexdigest()[:12]


@cache
def games_by_first_frame() -> dict[str, Game]:
    games = all_games().values()
    return {digest: game for game in games for digest in (game.first_frame, game.old_first_frame)}


def reference_for(task: str) -> Game:
    """The table's entry for a name in results. A task that is not Atari has no reference scores."""
    return all_games().get(task.lower(), Game(task, "", None, None, "", False, "", ""))


def choose_game(games: Sequence[str], name: str | None) -> str:
    """Resolve the name of one of a model's games; it may be left out if there is one."""
    if name is None and len(games) > 1:
        raise MhwaError(f"this model plays {', '.join(games)}; name one of them")
    game = games[0] if name is None else name if name in games else find_game(name).name
    if game not in games:
        raise MhwaError(f"this model was not trained on {game}; it plays {', '.join(games)}")
    return game


def find_game(name: str) -> Game:
    """Look a game up as `MsPacman`, `ms_pacman`, `MsPacmanNoFrameskip-v4` or `ALE/MsPacman-v5`."""
    key = re.sub(r"[\s_-]", "", _GYM_DECORATION.sub("", name.strip().lower()))
    if key not in all_games():
        valid = [game.name for game in all_games().values()]
        raise unknown_name("game", name, valid, compare_as=key)
    return all_games()[key]
