"""Scores, their intervals, and the record of how they were obtained."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy.stats import bootstrap

from lzero_mhwa.config import Config
from lzero_mhwa.games import reference_for
from lzero_mhwa.protocol import Protocol
from lzero_mhwa.settings import differences

_PACKAGES = ("lzero_mhwa", "torch", "numpy", "LightZero", "DI-engine", "ale-py")
# Settings that do not tell one way of training from another, or that hold paths.
_NOT_THE_METHOD = (
    "seed",
    "games",
    "env.",
    "eval.",
    "plan.",
    "tokenizer.path",
    "finetune.source",
    "unizero.env",
)


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """The 95% percentile bootstrap interval of the mean; one value has none."""
    if len(values) < 2:
        return None
    generator = np.random.default_rng(0)
    result = bootstrap((values,), np.mean, method="percentile", batch=500, random_state=generator)
    return [float(bound) for bound in result.confidence_interval]


def game_result(
    game: str, outcomes: Mapping[str, Sequence[float]], data: Mapping[str, Any]
) -> dict[str, Any]:
    """`data` is the game's entry in `data.json`."""
    returns = outcomes["eval_episode_return"]
    reference, mean = reference_for(game), float(np.mean(returns))
    return {
        "returns": list(returns),
        "mean_return": mean,
        "mean_return_interval": mean_interval(returns),
        "dataset_mean_return": data.get("mean_return"),
        "dataset_rewards_clipped": data.get("rewards_clipped", False),
        "dataset_origin": data.get("origin"),
        "dataset_rom_md5": data.get("rom_md5"),
        "random_return": reference.random_score,
        "human_return": reference.human_score,
        "human_normalized": reference.human_normalized(mean),
        "episode_steps": [int(steps) for steps in outcomes["steps"]],
        "time_outs": int(sum(outcomes["timed_out"])),
    }


def describe_training(config: Config) -> dict[str, Any]:
    """What decides whether two runs are repeats of one experiment."""
    changed = differences(Config(), config).items()
    settings = {name: new for name, (_, new) in changed if not name.startswith(_NOT_THE_METHOD)}
    if config.finetune.source:
        settings["finetuned"] = True
    return {"seed": config.seed, "games": sorted(config.tasks), "settings": settings}


def results_header(config: Config, trained_with: Config) -> dict[str, Any]:
    protocol = {
        **Protocol.of(config).stored(),
        "episodes": config.eval.episodes,
        "planner": config.eval.planner,
        "history": config.acting_frames,
    }
    if config.eval.planner != "greedy":
        protocol["plan"] = asdict(config.plan)
    return {
        "preset": config.preset,
        "seed": config.seed,
        "protocol": protocol,
        "training": describe_training(trained_with),
        "versions": {package: version(package) for package in _PACKAGES},
    }
