"""The table of games: names, ROM ids and the scores that normalise results."""

import csv
import re
from dataclasses import dataclass
from functools import cache

from lzero_mhwa.constants import CONFIGS
from lzero_mhwa.errors import unknown_name

_GYM_DECORATION = re.compile(r"^ale/|(noframeskip|deterministic)?-v\d+$")


@dataclass(frozen=True)
class Game:
    name: str
    rom_id: str
    random_score: float | None
    human_score: float | None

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
            )
            for row in csv.DictReader(table)
        }


def find_game(name: str) -> Game:
    """Look a game up as `MsPacman`, `ms_pacman`, `MsPacmanNoFrameskip-v4` or `ALE/MsPacman-v5`."""
    key = re.sub(r"[\s_-]", "", _GYM_DECORATION.sub("", name.strip().lower()))
    if key not in all_games():
        valid = [game.name for game in all_games().values()]
        raise unknown_name("game", name, valid, compare_as=key)
    return all_games()[key]
