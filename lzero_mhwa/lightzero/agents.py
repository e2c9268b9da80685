"""Any finished agent as a player: a run of ours, or a checkpoint of LightZero's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lzero_mhwa.analysis.scores import results_header
from lzero_mhwa.config import Config
from lzero_mhwa.games import choose_game
from lzero_mhwa.hardware import Hardware, tune_process
from lzero_mhwa.lightzero.configs import compiled_config
from lzero_mhwa.lightzero.evaluation import evaluate
from lzero_mhwa.lightzero.players import Player
from lzero_mhwa.lightzero.upstream import create_policy
from lzero_mhwa.run import RunFolder, run_holding
from lzero_mhwa.settings import with_play_settings
from lzero_mhwa.trained import Trained


@dataclass(frozen=True)
class LoadedAgent:
    player: Player
    config: Config
    header: dict[str, Any]  # Of its results.
    weights: Path
    data: Mapping[str, Any] = field(default_factory=dict)  # The games of `data.json`.

    def results(self, games: Sequence[str] = ()) -> dict[str, Any]:
        tasks = self.player.tasks
        chosen = dict.fromkeys(choose_game(tasks, game) for game in games or tasks)
        scores = {g: evaluate(self.player, g, self.config, self.data.get(g)) for g in chosen}
        return {**self.header, "games": scores}


def load_agent(path: Path, overrides: Sequence[str] = ()) -> LoadedAgent:
    """`path` is a run folder, one of its weight files, or a checkpoint that LightZero wrote."""
    tune_process()
    run = run_holding(path)
    if run is None:
        return _load_stock(path, with_play_settings(Config(), overrides))
    trained_with = run.config()
    weights = path if path.is_file() else run.model_file
    if not weights.exists():
        raise run.unfinished(weights)
    tokens = trained_with.algorithm == "mhwa"
    if tokens and not path.is_file():
        policy = as_player(Trained.load(run, overrides), run)
    else:
        config = with_play_settings(replace(trained_with, device="auto"), overrides)
        policy = create_policy(compiled_config(config, run).policy, enable_field=["eval"])
        policy.trained.load_weights(weights)
    config, data = policy.trained.config, run.read(run.data_file)["games"] if tokens else {}
    return LoadedAgent(policy, config, results_header(config, trained_with), weights, data)


def as_player(trained: Trained, run: RunFolder) -> Any:
    cfg = compiled_config(trained.config, run)
    return create_policy(cfg.policy, model=trained, enable_field=["eval"])


def _load_stock(path: Path, config: Config) -> LoadedAgent:
    from lzero_mhwa.lightzero.stock import StockPlayer

    player = StockPlayer(path, Hardware.select(config.device))
    header = {**results_header(config, config), "preset": f"LightZero {player.kind}"}
    header["protocol"].update(
        planner="mcts", history=None, plan={"simulations": player.simulations}
    )
    settings = {"updates": player.updates, "recipe": player.recipe}
    header["training"] = {"seed": player.seed, "games": player.tasks, "settings": settings}
    return LoadedAgent(player, config, header, path)
