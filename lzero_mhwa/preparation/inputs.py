"""Checking all that the settings point to, before any work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lzero_mhwa.config import Config
from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.data.tokens import stored_tokenizer
from lzero_mhwa.envs.players import choose_policy
from lzero_mhwa.envs.roms import choose_rom
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import find_game
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.model.size import refuse_oversized
from lzero_mhwa.preparation.datasets import recorded_on
from lzero_mhwa.ranks import Ranks
from lzero_mhwa.run import RunFolder
from lzero_mhwa.tokenizer.storage import load_tokenizer
from lzero_mhwa.weights import file_digest

DEFAULT_GAME = "Boxing"
_ELSEWHERE = "choose another --run-dir"


def resolve_inputs(config: Config) -> Config:
    """Fill in what the data and the tokenizer imply. Doing it again changes nothing."""
    if config.algorithm != "mhwa":
        _check_pipeline(config, Ranks.launched().size)
        return replace(config, games=config.games or [DEFAULT_GAME] * config.plays_atari)
    supplied = _supplied_datasets(config)
    games = list(dict.fromkeys([*config.games, *supplied])) or [DEFAULT_GAME]
    for game in games:
        if game in supplied:
            choose_rom(find_game(game), recorded_on(supplied[game]), config.env)
        else:
            choose_policy(game, config.data.policy)
    datasets = [dataset for parts in supplied.values() for dataset in parts]
    tokenizer = config.tokenizer
    tokenized = [stored_tokenizer(data) for data in datasets if not data.has_frames(0)]
    stored = next((path for path in tokenized if path.exists() and not config.finetune.source), "")
    if tokenizer.path or stored:
        path = Path(tokenizer.path or stored).expanduser().resolve()
        fitted = load_tokenizer(path).config
        tokenizer = replace(fitted, path=str(path))
    data = replace(config.data, paths=[str(dataset.path) for dataset in datasets])
    config = replace(config, games=games, data=data, tokenizer=tokenizer)
    _check_pipeline(config, Ranks.launched().size)
    return config


@contextmanager
def claimed(config: Config, run: RunFolder) -> Iterator[None]:
    """`run.claim`, once a given tokenizer and parent prove to be the run's, wherever they lie."""
    given, source = config.tokenizer.path, config.finetune.source
    if given and run.tokenizer_file.exists():
        own, other = (load_tokenizer(Path(path)) for path in (run.tokenizer_file, given))
        if own.fingerprint() != other.fingerprint():
            raise MhwaError(f"{run.path} has another tokenizer than {given}; {_ELSEWHERE}")
    parent = file_digest(RunFolder(source).model_file) if source else None
    if parent and run.parent_file.exists() and run.read(run.parent_file)["sha256"] != parent:
        raise MhwaError(f"{run.path} started from another model than {source}'s; {_ELSEWHERE}")
    with run.claim(config):
        if parent:
            run.write(run.parent_file, {"sha256": parent})
        yield


def _supplied_datasets(config: Config) -> dict[str, list[Dataset]]:
    """From a folder of datasets, or when fine-tuning, only the games that are named count."""
    supplied: dict[str, list[Dataset]] = {}
    seen, searched = set(), None
    for path in (Path(path).expanduser().resolve() for path in config.data.paths):
        for dataset in Dataset.open_all(path):
            game = find_game(dataset.game).name
            selective = dataset.path != path or bool(config.finetune.source)
            searched = path if selective else searched
            unwanted = selective and config.games and game not in config.games
            if not unwanted and dataset.path.resolve() not in seen:
                seen.add(dataset.path.resolve())
                supplied.setdefault(game, []).append(dataset)
    if searched and (missing := [game for game in config.games if game not in supplied]):
        raise MhwaError(f"{searched} has no data for {', '.join(missing)}")
    return supplied


def _check_pipeline(config: Config, ranks: int) -> None:
    fits_vqvae = config.tokenizer.kind == "vqvae" and not config.tokenizer.path
    if ranks > config.train.batch_size or (fits_vqvae and ranks > config.tokenizer.batch_size):
        raise MhwaError(f"{ranks} ranks need train.batch_size and tokenizer.batch_size as large")
    if config.online.steps and len(config.games) > 1 and config.algorithm == "mhwa":
        raise MhwaError("online training plays one game")
    if config.online.steps and ranks > 1:
        raise MhwaError("online training has one learner; use online.collectors instead of ranks")
    # Last, since it is the slow check, and needs the vocabulary of a given tokenizer.
    refuse_oversized(config, Hardware.select(config.device, config.precision))
