"""The whole job, from an empty folder to a report, with the signatures of LightZero's entries."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from numpy.typing import NDArray

from lzero_mhwa.analysis.report import write_report
from lzero_mhwa.analysis.routing import expert_shares
from lzero_mhwa.analysis.scores import online_history, results_header
from lzero_mhwa.analysis.world_model import study_world_model
from lzero_mhwa.config import Config
from lzero_mhwa.hardware import Hardware, tune_process
from lzero_mhwa.lightzero.actors import SerialActors
from lzero_mhwa.lightzero.evaluation import compiled_config, evaluate_game
from lzero_mhwa.lightzero.training import resumed_training
from lzero_mhwa.lightzero.upstream import SummaryWriter, create_dataset, create_policy, quiet_logs
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.preparation.datasets import open_datasets
from lzero_mhwa.preparation.inputs import resolve_inputs
from lzero_mhwa.preparation.tokens import prepare_sources
from lzero_mhwa.progress import note, silenced
from lzero_mhwa.ranks import joined_ranks
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import config_from_dict
from lzero_mhwa.trained import Trained

_NO_LIMIT = int(1e10)


def train_mhwa(
    input_cfg: Sequence[EasyDict],
    seed: int | None = None,
    model: Mhwa | None = None,
    model_path: str | Path | None = None,
    max_train_iter: int | None = _NO_LIMIT,
    max_env_step: int | None = _NO_LIMIT,
) -> dict[str, Any]:
    """Run or resume the job for `[main_config, create_config]`, and return `results.json`.

    The run folder is `main_config.exp_name` and the settings are `main_config.policy.settings`.
    A new run starts from `model` or the weights in `model_path`, if given. The two limits shorten
    `train.updates` and `online.steps`. Ranks other than the first return nothing.
    """
    config, run = _settings(input_cfg, seed)
    config.train.updates = min(config.train.updates, int(max_train_iter or _NO_LIMIT))
    config.online.steps = min(config.online.steps, int(max_env_step or _NO_LIMIT))
    config = resolve_inputs(config)
    tune_process()
    with ExitStack() as held, quiet_logs():
        with joined_ranks(Hardware.select(config.device, config.precision).device) as ranks:
            with ranks.leader_first():
                held.enter_context(run.claim(config) if ranks.leads else silenced())
            note(f"Run folder: {run.path} (if this stops, the same command resumes)")
            if not ranks.any(run.model_file.exists()):
                _train(compiled_config(config, run), run, model, model_path)
        if not ranks.leads:
            return {}
        if not run.results_file.exists():
            _assess(Trained.load(run, [f"device={config.device}"]), run)
        if not run.report_file.exists():
            write_report(run)
    return run.read(run.results_file)


def eval_mhwa(
    input_cfg: Sequence[EasyDict],
    seed: int | None = None,
    model: Mhwa | None = None,
    model_path: str | Path | None = None,
    num_episodes_each_seed: int = 1,
    print_seed_details: bool = False,
) -> tuple[float, NDArray[np.float64]]:
    """Return the mean and the returns (num_episodes_each_seed, `eval.episodes`) of `env.game`.

    The weights are `model`'s, those in `model_path`, or else the run's final ones.
    """
    config, run = _settings(input_cfg, seed)
    config.games = list(run.read(run.data_file)["games"])
    config.eval = replace(config.eval, episodes=config.eval.episodes * num_episodes_each_seed)
    policy = create_policy(compiled_config(config, run).policy, model=model, enable_field=["eval"])
    if model is None or model_path:
        policy.trained.load_weights(Path(model_path or run.model_file))
    game = policy.trained.find_game(input_cfg[0].env.game if len(config.games) > 1 else None)
    played = evaluate_game(policy.trained, run, game)["returns"]
    returns = np.reshape(played, (num_episodes_each_seed, -1))
    if print_seed_details:
        print(f"In seed {config.seed}, returns: {returns.tolist()}")
    return float(returns.mean()), returns


def _settings(input_cfg: Sequence[EasyDict], seed: int | None) -> tuple[Config, RunFolder]:
    main_config, _ = input_cfg
    seeded = {} if seed is None else {"seed": seed}
    return config_from_dict({**main_config.policy.settings, **seeded}), RunFolder(
        main_config.exp_name
    )


def _train(cfg: EasyDict, run: RunFolder, model: Mhwa | None, weights: str | Path | None) -> None:
    dataset = create_dataset(cfg)
    policy = create_policy(cfg.policy, model=model)
    config = policy.trained.config
    if weights and not run.checkpoints():
        policy.trained.load_weights(Path(weights))
    with resumed_training(cfg, policy, run) as training:
        if not config.online.steps:
            training.advance(config.train.updates, dataset.batch)
            return
        from lzero_mhwa.lightzero.online import train_online  # LightZero takes seconds to import.

        if not config.online.collectors:
            train_online(training, dataset, run, SerialActors(cfg, policy))
            return
        from lzero_mhwa.lightzero.parallel import with_parallel_actors

        with_parallel_actors(cfg, policy, partial(train_online, training, dataset, run))


def _assess(trained: Trained, run: RunFolder) -> None:
    config = trained.config
    games, datasets, sources = {}, open_datasets(config, run), prepare_sources(config, run)
    for game in trained.model.games:
        if not run.score_file(game).exists():
            result = {
                **evaluate_game(trained, run, game, run.picture(game, "play")),
                **study_world_model(trained, run, game, datasets[game]),
                "expert_shares": expert_shares(trained, game, sources),
            }
            run.write(run.score_file(game), {"result": result})
        games[game] = run.read(run.score_file(game))["result"]
    with closing(SummaryWriter(str(run.tensorboard.resolve()), filename_suffix=".eval")) as writer:
        for game, result in games.items():
            writer.add_scalar(f"return/{game}", result["mean_return"], config.train.updates)
    online = {"online": online_history(run)} if config.online.steps else {}
    run.write(run.results_file, {**results_header(config, config), "games": games, **online})
