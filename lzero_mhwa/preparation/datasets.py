"""A run's episodes: recorded or supplied, and tied to the run by their hashes."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from lzero_mhwa.config import Config
from lzero_mhwa.data.episodes import Dataset, Episode, write_dataset
from lzero_mhwa.envs.recording import record_dataset
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import find_game
from lzero_mhwa.run import RunFolder


def open_datasets(config: Config, run: RunFolder) -> dict[str, list[Dataset]]:
    """Open each game's datasets, which must be those that the run started with."""
    if config.data.limit:
        datasets = {game: [Dataset.open(run.limited_dataset(game))] for game in config.games}
    else:
        datasets = _find_datasets(config, lambda game: Dataset.open(run.recorded_dataset(game)))
    for game, before in run.read(run.data_file)["games"].items():
        if before["fingerprints"] != [dataset.fingerprint for dataset in datasets[game]]:
            raise MhwaError(
                f"the {game} data is not what the run in {run.path} started with; "
                "pass that data, or choose another --run-dir"
            )
    return datasets


def prepare_datasets(config: Config, run: RunFolder) -> dict[str, list[Dataset]]:
    """Record a dataset for each game that has none, and tie the run to its data."""

    def record(game: str) -> Dataset:
        path, data = run.recorded_dataset(game), config.data
        return record_dataset(path, game, data.steps, data.policy, config.env, config.seed)

    if not run.data_file.exists():
        datasets = _find_datasets(config, record)
        if limit := config.data.limit:
            datasets = {game: [_last_steps(parts, limit, run)] for game, parts in datasets.items()}
        run.write(run.data_file, {"games": {g: _describe(parts) for g, parts in datasets.items()}})
    return open_datasets(config, run)


def _find_datasets(config: Config, otherwise: Callable[[str], Dataset]) -> dict[str, list[Dataset]]:
    for path in config.data.paths:
        if not Path(path).expanduser().exists():
            raise MhwaError(f"{path} is gone; say where the data is now with data.paths=DIR")
    supplied = [dataset for path in config.data.paths for dataset in Dataset.open_all(path)]
    return {
        game: [data for data in supplied if find_game(data.game).name == game] or [otherwise(game)]
        for game in config.games
    }


def _last_steps(parts: Sequence[Dataset], limit: int, run: RunFolder) -> Dataset:
    """Copy episodes from the last, which in replay data are the best, and cut one to fit."""
    chosen, room = [], limit
    for dataset in reversed(parts):
        for index in reversed(range(len(dataset))):
            if room > 0:
                chosen.append((dataset, index, room))
                room -= dataset.summaries[index].steps
    game = find_game(parts[0].game).name
    source = {
        "taken_from": [dataset.fingerprint for dataset in parts],
        "last_episode_cut": room < 0,
        "rewards_clipped": any(dataset.rewards_clipped for dataset in parts),
        "rom_md5": recorded_on(parts),
        "origin": _origin(parts),
    }
    with write_dataset(run.limited_dataset(game), game, _legal_actions(parts), source) as writer:
        for dataset, index, steps in islice(chosen, len(writer.summaries), None):
            whole = dataset.episode(index)
            arrays = whole.frames[:steps], whole.actions[:steps], whole.rewards[:steps]
            writer.append(Episode(*arrays, whole.terminated and len(whole) <= steps))
    return Dataset.open(run.limited_dataset(game))


def recorded_on(parts: Sequence[Dataset]) -> str | None:
    """The md5 of the ROM that a game's data comes from, if the data says."""
    game = find_game(parts[0].game)
    hashes = {dataset.source.get("rom_md5") for dataset in parts} - {None}
    if len(hashes) > 1 and not game.old_rom_differs:
        hashes -= {game.old_rom_md5}
    if len(hashes) > 1:
        raise MhwaError(f"the {game.name} datasets come from ROMs that play differently")
    return next(iter(hashes), None)


def _legal_actions(parts: Sequence[Dataset]) -> list[int]:
    return sorted({action for dataset in parts for action in dataset.legal_actions})


def _origin(parts: Sequence[Dataset]) -> str:
    """A hash that is equal for the same data, and for recordings that differ only in their seed."""
    recipes = [
        ({**dataset.source, "seed": None}, f"{dataset.steps:.0e}")
        if {"policy", "seed"} <= dataset.source.keys()
        else dataset.fingerprint
        for dataset in parts
    ]
    return hashlib.sha256(repr(recipes).encode()).hexdigest()[:16]


def _describe(parts: Sequence[Dataset]) -> dict[str, object]:
    """What later stages need to know of a game's data, even after it has been moved away."""
    returns = [value for dataset in parts for value in dataset.whole_returns]
    return {
        "fingerprints": [dataset.fingerprint for dataset in parts],
        "legal_actions": _legal_actions(parts),
        "episodes": sum(map(len, parts)),
        "steps": sum(dataset.steps for dataset in parts),
        "mean_return": sum(returns) / len(returns),
        "origin": parts[0].source.get("origin") or _origin(parts),
        "rewards_clipped": any(dataset.rewards_clipped for dataset in parts),
        "rom_md5": recorded_on(parts),
    }
