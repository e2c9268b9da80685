"""The settings that fine-tuning starts from, derived from those of the trained run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lzero_mhwa.config import Config, FinetuneConfig, OnlineConfig
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import find_game
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import differences, load_config

# JOWA's recipe. A shorter pretraining gets a shorter fine-tuning.
_TRANSITIONS = 5000
_MOST_UPDATES = 50_000
_BATCH_SIZE = 32
_RATE_SCALE = 0.5
_WORLD_WEIGHT = 0.5
# Online, plain CQL only imitates the agent's own play, and leaves its score where it was.
_ADVANTAGE_SCALE = 0.5
_ONLINE_STEPS_PER_UPDATE = 40
_ADJUSTABLE = ("model.dropout", "model.critic_dropout")


def finetune_config(
    source: RunFolder,
    game: str | None,
    data: Sequence[Path],
    online: bool,
    presets: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Config:
    parent = source.config()
    if parent.algorithm != "mhwa":
        raise MhwaError(f"{source.path} is a {parent.algorithm} run, which cannot be fine-tuned")
    if not source.model_file.exists():
        raise source.unfinished(source.model_file)
    if game is None and len(parent.games) > 1:
        raise MhwaError(f"this model plays {', '.join(parent.games)}; name a game with --game")
    game = find_game(game or parent.games[0]).name
    known = game in parent.games
    if known and not data:
        recorded = source.recorded_dataset(game)
        data = [recorded] if recorded.exists() else [*map(Path, parent.data.paths)]
        if gone := [path for path in data if not path.exists()]:
            raise MhwaError(f"{gone[0]} is gone; say where the data is now with --data")
    # Online, a known game's whole dataset keeps the model from forgetting.
    limit = parent.data.limit if online and known else _TRANSITIONS
    train = parent.train
    updates = min(max(train.updates // (2 if online else 6), 1), _MOST_UPDATES)
    base = replace(
        parent,
        preset=f"{parent.preset}+{'online' if online else 'finetune'}",
        games=[game],
        data=replace(
            parent.data,
            paths=[*map(str, data)],
            steps=_TRANSITIONS,
            limit=limit,
            held_out_episodes=0 if limit else parent.data.held_out_episodes,
        ),
        tokenizer=replace(parent.tokenizer, path=""),
        loss=replace(
            parent.loss,
            world_only_updates=0,
            world_weight=_WORLD_WEIGHT if online else max(parent.loss.world_weight, _WORLD_WEIGHT),
            advantage_scale=_ADVANTAGE_SCALE if online else parent.loss.advantage_scale,
        ),
        train=replace(
            train,
            updates=updates,
            batch_size=min(train.batch_size, _BATCH_SIZE),
            learning_rate=train.learning_rate * _RATE_SCALE,
            muon_learning_rate=train.muon_learning_rate * _RATE_SCALE,
        ),
        finetune=FinetuneConfig(source=str(source.path.resolve())),
        online=OnlineConfig(steps=updates * _ONLINE_STEPS_PER_UPDATE * online),
    )
    config = load_config(presets, overrides, base=base)
    if len(config.games) > 1:
        raise MhwaError("fine-tuning takes one game")
    fixed = ("model.", "tokenizer.kind", "tokenizer.vocabulary", "tokenizer.path")
    for name in differences(base, config):
        if name.startswith((*fixed, "tokenizer.c")) and name not in _ADJUSTABLE:
            raise MhwaError(f"{name} was fixed by the run in {source.path}")
    return config
