"""The whole job, from an empty folder to a report."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from easydict import EasyDict

from lzero_mhwa.analysis.report import write_report
from lzero_mhwa.analysis.scores import results_header
from lzero_mhwa.analysis.world_model import study_world_model
from lzero_mhwa.hardware import tune_process
from lzero_mhwa.lightzero.evaluation import compiled_config, evaluate_game
from lzero_mhwa.lightzero.training import train
from lzero_mhwa.lightzero.upstream import SummaryWriter, quiet_logs
from lzero_mhwa.preparation import open_datasets, resolve_inputs
from lzero_mhwa.progress import note
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import config_from_dict
from lzero_mhwa.trained import Trained


def train_mhwa(input_cfg: Sequence[EasyDict], seed: int | None = None) -> dict[str, Any]:
    """Run or resume the job for `[main_config, create_config]`, and return `results.json`.

    The run folder is `main_config.exp_name` and the settings are `main_config.policy.settings`.
    """
    main_config, _ = input_cfg
    seeded = {} if seed is None else {"seed": seed}
    config = resolve_inputs(config_from_dict({**main_config.policy.settings, **seeded}))
    run = RunFolder(main_config.exp_name)
    tune_process()
    with run.claim(config), quiet_logs():
        note(f"Run folder: {run.path} (if this stops, the same command resumes)")
        if not run.model_file.exists():
            train(compiled_config(config, run), run)
        if not run.results_file.exists():
            _assess(Trained.load(run, [f"device={config.device}"]), run)
        if not run.report_file.exists():
            write_report(run)
    return run.read(run.results_file)


def _assess(trained: Trained, run: RunFolder) -> None:
    games, datasets = {}, open_datasets(trained.config, run)
    for game in trained.model.games:
        if not run.score_file(game).exists():
            scores = evaluate_game(trained, run, game, run.picture(game, "play"))
            world_model = study_world_model(trained, run, game, datasets[game])
            run.write(run.score_file(game), {"result": {**scores, **world_model}})
        games[game] = run.read(run.score_file(game))["result"]
    with closing(SummaryWriter(str(run.tensorboard.resolve()), filename_suffix=".eval")) as writer:
        for game, result in games.items():
            writer.add_scalar(f"return/{game}", result["mean_return"], trained.config.train.updates)
    run.write(run.results_file, {**results_header(trained.config), "games": games})
