"""The whole job, from an empty folder to a report, with the signatures of LightZero's entries."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from numpy.typing import NDArray
from torch import nn

from lzero_mhwa.analysis.report import write_report
from lzero_mhwa.config import Config
from lzero_mhwa.data.prefetch import one_ahead
from lzero_mhwa.games import choose_game
from lzero_mhwa.hardware import Hardware, tune_process
from lzero_mhwa.lightzero.assessment import assess
from lzero_mhwa.lightzero.configs import compiled_config, ding_configs
from lzero_mhwa.lightzero.evaluation import evaluate
from lzero_mhwa.lightzero.training import resumed_training
from lzero_mhwa.lightzero.upstream import create_dataset, create_policy, quiet_logs
from lzero_mhwa.preparation.inputs import claimed, resolve_inputs
from lzero_mhwa.progress import note, silenced
from lzero_mhwa.ranks import joined_ranks
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import config_from_dict

_NO_LIMIT = int(1e10)


def train_mhwa(
    input_cfg: Sequence[EasyDict],
    seed: int | None = None,
    model: nn.Module | None = None,
    model_path: str | Path | None = None,
    max_train_iter: int | None = _NO_LIMIT,
    max_env_step: int | None = _NO_LIMIT,
) -> dict[str, Any]:
    """Run or resume the job for `[main_config, create_config]`, and return `results.json`.

    The run folder is `main_config.exp_name` and the settings are `main_config.policy.settings`.
    A new run starts from `model` or the weights in `model_path`, if given. `max_train_iter` caps
    the updates. `max_env_step` caps the steps played, and the updates in proportion.
    Ranks other than the first return nothing.
    """
    config, run = _settings(input_cfg, seed)
    train, online = config.train, config.online
    if max_env_step and max_env_step < online.steps:
        train.updates = max(int(train.updates * max_env_step // online.steps), 1)
        online.steps = int(max_env_step)
    train.updates = min(train.updates, int(max_train_iter or _NO_LIMIT))
    config = resolve_inputs(config)
    tune_process()
    with ExitStack() as held, quiet_logs():
        with joined_ranks(Hardware.select(config.device, config.precision).device) as ranks:
            with ranks.leader_first():
                held.enter_context(claimed(config, run) if ranks.leads else silenced())
            note(f"Run folder: {run.path} (if this stops, the same command resumes)")
            if not ranks.any(run.model_file.exists()):
                _train(config, run, model, model_path)
        if not ranks.leads:
            return {}
        if not run.results_file.exists():
            assess(run, config.device)
        if not run.report_file.exists():
            write_report(run)
    return run.read(run.results_file)


def train_unizero_mhwa(
    input_cfg: Sequence[EasyDict],
    seed: int | None = None,
    model: nn.Module | None = None,
    model_path: str | Path | None = None,
    max_train_iter: int | None = _NO_LIMIT,
    max_env_step: int | None = _NO_LIMIT,
) -> dict[str, Any]:
    """As `train_mhwa`, and it also takes a config that was written for `train_unizero`."""
    main_config, create_config = input_cfg
    if "settings" not in main_config.policy:
        from lzero_mhwa.lightzero.unizero.conversion import convert

        steps = None if max_env_step in (None, _NO_LIMIT) else max_env_step
        config = replace(convert(main_config, create_config, steps), seed=seed or 0)
        input_cfg = ding_configs(config, main_config.get("exp_name"))
    return train_mhwa(input_cfg, seed, model, model_path, max_train_iter, max_env_step)


def eval_mhwa(
    input_cfg: Sequence[EasyDict],
    seed: int | None = None,
    model: nn.Module | None = None,
    model_path: str | Path | None = None,
    num_episodes_each_seed: int = 1,
    print_seed_details: bool = False,
) -> tuple[float, NDArray[np.float64]]:
    """Return the mean and the returns (num_episodes_each_seed, `eval.episodes`) of `env.game`.

    The weights are `model`'s, those in `model_path`, or else the run's final ones.
    """
    config, run = _settings(input_cfg, seed)
    if config.algorithm == "mhwa":
        config.games = list(run.read(run.data_file)["games"])
    config.eval = replace(config.eval, episodes=config.eval.episodes * num_episodes_each_seed)
    policy = create_policy(compiled_config(config, run).policy, model=model, enable_field=["eval"])
    if model is None or model_path:
        policy.trained.load_weights(Path(model_path or run.model_file))
    task = choose_game(config.tasks, input_cfg[0].env.game if len(config.tasks) > 1 else None)
    returns = np.reshape(evaluate(policy, task, config)["returns"], (num_episodes_each_seed, -1))
    if print_seed_details:
        print(f"In seed {config.seed}, returns: {returns.tolist()}")
    return float(returns.mean()), returns


def _settings(input_cfg: Sequence[EasyDict], seed: int | None) -> tuple[Config, RunFolder]:
    main_config, _ = input_cfg
    seeded = {} if seed is None else {"seed": seed}
    return config_from_dict({**main_config.policy.settings, **seeded}), RunFolder(
        main_config.exp_name
    )


def _train(
    config: Config, run: RunFolder, model: nn.Module | None, weights: str | Path | None
) -> None:
    cfg = compiled_config(config, run)
    dataset = create_dataset(cfg) if config.algorithm == "mhwa" else None
    policy = create_policy(cfg.policy, model=model)
    if weights and not run.checkpoints():
        policy.trained.load_weights(Path(weights))
    with resumed_training(cfg, policy, run) as training:
        if dataset is not None and not config.online.steps:
            with one_ahead(dataset.batch) as batch:
                training.advance(config.train.updates, batch)
            return
        # LightZero takes seconds to import, and offline training does without it.
        from lzero_mhwa.lightzero.online import train_online

        if dataset is None:
            from lzero_mhwa.lightzero.unizero.replay import LatentReplay

            train_online(cfg, training, LatentReplay(config, run))
        else:
            from lzero_mhwa.lightzero.replay import mixed_replay

            with mixed_replay(policy.trained, dataset, run) as replay:
                train_online(cfg, training, replay)
