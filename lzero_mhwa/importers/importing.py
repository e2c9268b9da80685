"""The import itself: scan everything, then convert it in pieces, on every core."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lzero_mhwa.data.episodes import MANIFEST, Dataset, compress_episode, write_dataset
from lzero_mhwa.envs.workers import core_count, map_in_order
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.files import refuse_foreign_files
from lzero_mhwa.games import find_game, games_by_first_frame, hash_frame
from lzero_mhwa.importers.arrays import MemoryArrays
from lzero_mhwa.importers.base import Part
from lzero_mhwa.importers.discovery import find_parts
from lzero_mhwa.importers.plan import ImportOptions, Plan, choose_parts, list_part, make_plan
from lzero_mhwa.progress import progress_bar

# A piece is redone if the import is stopped. Smaller ones unpack the same stream more often.
_PIECE_STEPS = (50_000, 4_000_000)
_STAGING = ".staging-"


def import_data(
    source: str | Path, out: str | Path, game: str | None = None, **options: Any
) -> list[Dataset]:
    """Import a file, a folder or a tree: one game into `out`, or several into `out/GAME`.

    `options` are those of `ImportOptions`. Large imports start worker processes.
    """
    chosen, out = ImportOptions(**options), Path(out).expanduser()
    found = find_parts(Path(source).expanduser(), game)
    folders = _folders(out, list(found))
    plans = [_plan(name, parts, chosen) for name, parts in found.items()]
    return [_write(plan, folders[plan.game], core_count()) for plan in plans]


def import_arrays(
    out: str | Path,
    game: str,
    frames: Any,
    actions: ArrayLike,
    rewards: ArrayLike,
    terminals: ArrayLike,
    timeouts: ArrayLike = False,
    **options: Any,
) -> Dataset:
    """Store arrays with one row a step. `frames` may be memory-mapped, or an HDF5 dataset."""
    columns = {"actions": actions, "rewards": rewards, "terminals": terminals, "timeouts": timeouts}
    game = find_game(game).name
    part = MemoryArrays(Path("the input"), game, frames=frames, columns=columns)
    return _write(_plan(game, [part], ImportOptions(**options)), Path(out).expanduser(), cores=1)


def _folders(out: Path, games: Sequence[str]) -> dict[str, Path]:
    """A game also goes below `out` if that holds datasets already."""
    if len(games) == 1 and not any(out.glob(f"*/{MANIFEST}")):
        folders = {games[0]: out}
    elif (out / MANIFEST).exists():
        raise MhwaError(f"{out} holds a single game's dataset; choose a new folder")
    else:
        folders = {game: out / game for game in games}
    for folder in folders.values():
        refuse_foreign_files(folder, MANIFEST)
    return folders


def _plan(game: str, parts: Sequence[Part], options: ImportOptions) -> Plan:
    parts, listings = choose_parts(game, parts, options), []
    with progress_bar(f"Scan {game}", len(parts), quiet=True) as bar:
        for listing in map_in_order(list_part, parts, core_count()):
            listings.append(listing)
            bar.update(len(listings))
    return make_plan(game, parts, listings, options)


def _write(plan: Plan, folder: Path, cores: int) -> Dataset:
    steps = [pick.steps for pick in plan.picks]
    with write_dataset(folder, plan.game, plan.legal_actions, plan.source) as writer:
        done = len(writer.summaries)
        with (
            _staging(folder) as staging,
            progress_bar(f"Import {plan.game}", sum(steps), sum(steps[:done]), quiet=True) as bar,
        ):

            def show_progress() -> None:
                staged = sum(steps[int(path.name)] for path in staging.iterdir())
                bar.update(sum(steps[: len(writer.summaries)]) + staged)

            pieces = list(_pieces(plan, done, cores))
            convert = partial(_convert, staging)
            with closing(map_in_order(convert, pieces, cores, show_progress)) as finished:
                for files in finished:
                    for path in files:
                        writer.adopt(path)
            show_progress()
    return Dataset.open(folder)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Episodes wait here until their source's checksum has passed."""
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    staging = Path(mkdtemp(prefix=_STAGING, dir=folder))
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _pieces(plan: Plan, done: int, cores: int) -> Iterator[tuple[int, Plan]]:
    """Split what is left into plans of one part each, with the number of their first episode."""
    left = plan.picks[done:]
    size = np.clip(sum(pick.steps for pick in left) / cores, *_PIECE_STEPS)
    for part, grouped in groupby(left, lambda pick: pick.part):
        picks = list(grouped)
        count = min(max(round(sum(pick.steps for pick in picks) / size), 1), len(picks))
        for rows in np.array_split(np.arange(len(picks)), count):
            yield done, replace(plan, parts=[plan.parts[part]], picks=[picks[i] for i in rows])
            done += len(rows)


def _convert(staging: Path, piece: tuple[int, Plan]) -> list[Path]:
    first, plan = piece
    (part,), shift = plan.parts, plan.source["reward_shift"]
    files = [staging / str(first + position) for position in range(len(plan.picks))]
    for position, episode in part.read([pick.place for pick in plan.picks]):
        blocks = iter(episode.frames)
        opening = next(blocks)
        _check_label(opening[0], part, plan.game, plan.source)
        actions = np.array(plan.action_table)[episode.actions.astype(np.int64)]
        rewards = np.pad(episode.rewards, (shift, 0))[: len(actions)]
        frames = chain([opening], blocks)
        files[position].write_bytes(compress_episode(frames, actions, rewards, episode.terminated))
    return files


def _check_label(
    frame: NDArray[np.uint8], part: Part, name: str, source: Mapping[str, Any]
) -> None:
    """An episode that opens on the exact reset screen of another game or ROM is mislabelled."""
    game, digest = find_game(name), hash_frame(frame.tobytes())
    shown = games_by_first_frame().get(digest, game)
    if shown != game:
        raise MhwaError(f"{part.path} shows {shown.name}, and is labelled {game.name}")
    old = source["rom_md5"] == game.old_rom_md5
    if game.old_rom_differs and game.first_frame != game.old_first_frame:
        other, screen = ("current", game.first_frame) if old else ("old", game.old_first_frame)
        if digest == screen:
            raise MhwaError(f"{part.path} shows the {other} ROM of {name}; use --rom {other}")
