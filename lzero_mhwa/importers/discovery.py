"""Finding what a file, a folder or a tree holds."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lzero_mhwa.data.episodes import MANIFEST
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import find_game
from lzero_mhwa.importers import arrays, dqn_replay, jowa, minari, rl_unplugged
from lzero_mhwa.importers.base import Part, UnusableError, natural_order
from lzero_mhwa.progress import note


def find_parts(source: Path, game: str | None) -> dict[str, list[Part]]:
    """Each game's parts, in order. `game` picks one from a tree, and names parts that have none."""
    game = game and find_game(game).name
    by_game: dict[str, list[Part]] = defaultdict(list)
    for part in sorted(_recognise(source), key=lambda part: natural_order(part.path)):
        name = part.game or game
        if name is None:
            raise MhwaError(f"nothing says which game {part.path} holds; name it with --game")
        by_game[name].append(part)
    if game and game not in by_game:
        raise MhwaError(f"{source} holds {', '.join(by_game)}, not {game}")
    return {game: by_game[game]} if game else dict(by_game)


def _recognise(source: Path) -> list[Part]:
    if not source.exists():
        raise MhwaError(f"{source} does not exist")
    if (source / MANIFEST).exists():
        raise MhwaError(f"{source} is a dataset already; train on it with --data")
    # Links are kept, because their names may be what says the game.
    source = Path(os.path.abspath(source))  # noqa: PTH100
    if source.name == "main_data.hdf5":
        source = source.parent
    dumps: set[dqn_replay.Dump] = set()
    unusable: list[UnusableError] = []
    seen: set[Path] = set()

    def visit(path: Path) -> Iterator[Part]:
        if path.resolve() in seen or (path / MANIFEST).exists():
            return
        seen.add(path.resolve())
        try:
            if path.is_dir():
                part = minari.recognise(path)
                for child in [] if part else sorted(path.iterdir()):
                    if not child.name.startswith("."):
                        yield from visit(child)
            elif dump := dqn_replay.find_dump(path):
                dumps.add(dump)
                return
            else:
                part = (
                    jowa.recognise(path) or arrays.recognise(path) or rl_unplugged.recognise(path)
                )
            if part:
                yield part
        except UnusableError as error:
            unusable.append(error)

    parts = [*visit(source), *dqn_replay.group_into_runs(dumps)]
    if not parts and unusable:
        raise unusable[0]
    if not parts:
        raise MhwaError(f"{source} holds no RL Unplugged, DQN Replay, Minari, JOWA or .npz data")
    if unusable:
        more = f" (and {len(unusable) - 1} more)" if len(unusable) > 1 else ""
        note(f"Skipped: {unusable[0]}{more}")
    return parts
