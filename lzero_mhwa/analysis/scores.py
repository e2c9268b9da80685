"""Scores, their intervals, and the record of how they were obtained."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy.stats import bootstrap

from lzero_mhwa.config import Config
from lzero_mhwa.games import find_game

_PACKAGES = ("lzero_mhwa", "torch", "numpy", "LightZero", "DI-engine", "ale-py")


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """The 95% percentile bootstrap interval of the mean; one value has none."""
    if len(values) < 2:
        return None
    generator = np.random.default_rng(0)
    result = bootstrap((values,), np.mean, method="percentile", batch=500, random_state=generator)
    return [float(bound) for bound in result.confidence_interval]


def game_result(game: str, returns: Sequence[float], dataset_mean: float) -> dict[str, Any]:
    reference, mean = find_game(game), float(np.mean(returns))
    return {
        "returns": list(returns),
        "mean_return": mean,
        "mean_return_interval": mean_interval(returns),
        "dataset_mean_return": dataset_mean,
        "random_return": reference.random_score,
        "human_return": reference.human_score,
        "human_normalized": reference.human_normalized(mean),
    }


def results_header(config: Config) -> dict[str, Any]:
    protocol = {
        **asdict(config.env),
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
        "versions": {package: version(package) for package in _PACKAGES},
    }
