"""Training several configs with several seeds, on the same data and tokens."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lzero_mhwa.analysis.cost import count_cost
from lzero_mhwa.config import Config
from lzero_mhwa.files import FolderInUseError, folder_lock, refuse_foreign_files
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.lightzero.entry import train_mhwa
from lzero_mhwa.preparation.datasets import open_datasets
from lzero_mhwa.preparation.inputs import resolve_inputs
from lzero_mhwa.preparation.tokens import prepare_sources
from lzero_mhwa.progress import note
from lzero_mhwa.run import RunFolder

_INPUTS = "inputs"


def run_sweep(
    configs: Mapping[str, Config], seeds: Sequence[int], folder: Path, equal_flops: bool
) -> list[RunFolder]:
    """Run or resume each config with each seed, and return all the runs.

    A run that another process holds is left to it, so copies of one command share the work.
    """
    configs = {name: resolve_inputs(config) for name, config in configs.items()}
    refuse_foreign_files(folder, _INPUTS)
    if equal_flops:
        configs = with_equal_flops(configs)
    configs = {name: _with_shared_inputs(config, folder) for name, config in configs.items()}
    runs = []
    for seed in seeds:
        for name, config in configs.items():
            runs.append(RunFolder(folder / f"{name}-seed{seed}"))
            try:
                train_mhwa(ding_configs(config, runs[-1].path), seed)
            except FolderInUseError as error:
                note(f"Skipped: {error}")
    return runs


def with_equal_flops(configs: Mapping[str, Config]) -> dict[str, Config]:
    """Stretch each schedule so that it costs the training FLOPs of the first."""
    costs = {
        name: count_cost(config)["train_gflops_per_sequence"]
        * config.train.batch_size
        * config.train.updates
        for name, config in configs.items()
    }
    budget = next(iter(costs.values()))
    return {name: _stretched(config, budget / costs[name]) for name, config in configs.items()}


def _stretched(config: Config, factor: float) -> Config:
    train, loss = config.train, config.loss
    return replace(
        config,
        train=replace(train, updates=max(round(train.updates * factor), 1)),
        loss=replace(loss, world_only_updates=round(loss.world_only_updates * factor)),
    )


def _with_shared_inputs(config: Config, folder: Path) -> Config:
    """Record, fit and tokenize once for all the configs that agree on how."""
    if config.algorithm != "mhwa":
        (folder / _INPUTS).mkdir(parents=True, exist_ok=True)  # It marks the folder as a sweep's.
        return config
    data = config.data
    recipe = (config.games, replace(data, paths=[], token_cache=""), config.env, config.tokenizer)
    name = hashlib.sha256(repr((config.seed, recipe)).encode()).hexdigest()[:8]
    shared = RunFolder(folder.resolve() / _INPUTS / name)
    with folder_lock(shared.path, wait=True):
        prepare_sources(config, shared)
    paths = [str(part.path) for parts in open_datasets(config, shared).values() for part in parts]
    return replace(
        config,
        data=replace(
            data, paths=paths, limit=0, token_cache=data.token_cache or str(shared.tokens)
        ),
        tokenizer=replace(config.tokenizer, path=str(shared.tokenizer_file)),
    )
