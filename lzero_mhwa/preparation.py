"""The stages before training: episodes, then a tokenizer, then tokens."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from lzero_mhwa.config import Config
from lzero_mhwa.data.clips import sample_clips
from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.data.tokens import cached_tokens
from lzero_mhwa.data.windows import Source
from lzero_mhwa.envs.players import choose_policy
from lzero_mhwa.envs.recording import record_dataset
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import find_game
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.tokenizer.base import FitJob, Tokenizer
from lzero_mhwa.tokenizer.storage import load_tokenizer, new_tokenizer, save_tokenizer

DEFAULT_GAME = "Boxing"


def resolve_inputs(config: Config) -> Config:
    """Check all that the settings point to, before any work, and fill in what it implies."""
    Hardware.select(config.device, config.precision)
    paths = list(dict.fromkeys(Path(path).expanduser().resolve() for path in config.data.paths))
    supplied = [find_game(Dataset.open(path).game).name for path in paths]
    games = list(dict.fromkeys([*config.games, *supplied])) or [DEFAULT_GAME]
    for game in games:
        if game not in supplied:
            choose_policy(game, config.data.policy)
    tokenizer = config.tokenizer
    if tokenizer.path:
        path = Path(tokenizer.path).expanduser().resolve()
        tokenizer = replace(load_tokenizer(path).config, path=str(path))
    data = replace(config.data, paths=[str(path) for path in paths])
    return replace(config, games=games, data=data, tokenizer=tokenizer)


def open_datasets(config: Config, run: RunFolder) -> dict[str, list[Dataset]]:
    """Open each game's datasets, which must be those that the run started with."""
    datasets = _find_datasets(config, lambda game: Dataset.open(run.recorded_dataset(game)))
    for game, before in run.read(run.data_file)["games"].items():
        if before["fingerprints"] != [dataset.fingerprint for dataset in datasets[game]]:
            raise MhwaError(f"the {game} data is not what the run in {run.path} started with")
    return datasets


def prepare_datasets(config: Config, run: RunFolder) -> dict[str, list[Dataset]]:
    """Record a dataset for each game that has none, and tie the run to its data."""

    def record(game: str) -> Dataset:
        path, data = run.recorded_dataset(game), config.data
        return record_dataset(path, game, data.steps, data.policy, config.env, config.seed)

    if not run.data_file.exists():
        datasets = _find_datasets(config, record)
        run.write(run.data_file, {"games": {g: _describe(parts) for g, parts in datasets.items()}})
    return open_datasets(config, run)


def _find_datasets(config: Config, otherwise: Callable[[str], Dataset]) -> dict[str, list[Dataset]]:
    supplied = [Dataset.open(path) for path in config.data.paths]
    return {
        game: [data for data in supplied if find_game(data.game).name == game] or [otherwise(game)]
        for game in config.games
    }


def _describe(parts: Sequence[Dataset]) -> dict[str, object]:
    """What later stages need to know of a game's data, even after it has been moved away."""
    returns = [value for dataset in parts for value in dataset.returns]
    return {
        "fingerprints": [dataset.fingerprint for dataset in parts],
        "legal_actions": sorted({action for dataset in parts for action in dataset.legal_actions}),
        "episodes": len(returns),
        "steps": sum(dataset.steps for dataset in parts),
        "mean_return": sum(returns) / len(returns),
    }


def prepare_tokenizer(
    config: Config, run: RunFolder, datasets: dict[str, list[Dataset]]
) -> Tokenizer:
    hardware = Hardware.select(config.device, config.precision)
    if not run.tokenizer_file.exists():
        if config.tokenizer.path:
            tokenizer = load_tokenizer(Path(config.tokenizer.path))
        else:
            seed = derive_seed(config.seed, "tokenizer")
            torch.manual_seed(seed)
            tokenizer = new_tokenizer(config.tokenizer).to(hardware.device)
            clips = [
                [
                    clip
                    for dataset in parts
                    for clip in sample_clips(
                        dataset,
                        range(dataset.training_episodes(config.data.held_out_episodes)),
                        -(-config.tokenizer.fit_frames // (len(datasets) * len(parts))),
                        seed,
                    )
                ]
                for parts in datasets.values()
            ]
            job = FitJob(hardware, run.tokenizer_checkpoint, config.train.checkpoint_seconds)
            tokenizer.fit(clips, seed, job)
        save_tokenizer(tokenizer, run.tokenizer_file)
        run.tokenizer_checkpoint.unlink(missing_ok=True)
    return load_tokenizer(run.tokenizer_file).to(hardware.device)


def prepare_sources(config: Config, run: RunFolder) -> list[Source]:
    """Do whatever is still missing, and return the tokens of the training episodes."""
    datasets = prepare_datasets(config, run)
    tokenizer = prepare_tokenizer(config, run, datasets)
    cache = Path(config.data.token_cache).expanduser() if config.data.token_cache else run.tokens
    sources = []
    for game, parts in enumerate(datasets.values()):
        for dataset in parts:
            episodes = dataset.summaries[: dataset.training_episodes(config.data.held_out_episodes)]
            steps = sum(episode.steps for episode in episodes)
            sources.append(Source(game, cached_tokens(dataset, tokenizer, cache), steps))
    return sources
