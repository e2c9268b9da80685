"""The last stage of a run: from its final weights to `results.json`, a game at a time."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from lzero_mhwa.analysis.routing import expert_shares
from lzero_mhwa.analysis.world_model import study_world_model
from lzero_mhwa.lightzero.agents import load_agent
from lzero_mhwa.lightzero.evaluation import evaluate
from lzero_mhwa.lightzero.scalars import ScalarLog
from lzero_mhwa.preparation.datasets import open_datasets
from lzero_mhwa.preparation.tokens import prepare_sources
from lzero_mhwa.run import RunFolder

Study = Callable[[str], dict[str, Any]]


def assess(run: RunFolder, device: str) -> None:
    agent, games = load_agent(run.path, [f"device={device}"]), {}
    config = agent.config
    study = (_study_tokens if config.algorithm == "mhwa" else _study_latents)(agent.player, run)
    history = run.read(run.online_history)["games"] if config.online.steps else {}
    for game in config.tasks:
        if not run.score_file(game).exists():
            data, clip = agent.data.get(game), run.picture(game, "play")
            result = {**evaluate(agent.player, game, config, data, clip), **study(game)}
            run.write(run.score_file(game), {"result": result})
        games[game] = run.read(run.score_file(game))["result"]
        if history:
            games[game]["online"] = history[game]
    with closing(ScalarLog(run.tensorboard, ".eval")) as writer:
        for game, result in games.items():
            writer.add_scalar(f"return/{game}", result["mean_return"], config.train.updates)
    run.write(run.results_file, {**agent.header, "games": games})


def _study_tokens(policy: Any, run: RunFolder) -> Study:
    trained = policy.trained
    datasets, sources = open_datasets(trained.config, run), prepare_sources(trained.config, run)
    return lambda game: {
        **study_world_model(trained, run, game, datasets[game]),
        "expert_shares": expert_shares(trained, game, sources),
    }


def _study_latents(policy: Any, run: RunFolder) -> Study:
    from lzero_mhwa.lightzero.unizero.insight import look_inside

    def study(task: str) -> dict[str, Any]:
        run.write(run.insight_file(task), {"insight": look_inside(policy.trained, task)})
        return {"tokenizer": None, "drift": None}

    return study
