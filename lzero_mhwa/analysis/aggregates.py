"""Statistics over games and runs, as Agarwal et al. (2021) define them.

Each takes one array for each game, with that game's runs on the last axis.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap, trim_mean

Scores = NDArray[np.float64]
Statistic = Callable[[Sequence[Scores]], Scores]
_RESAMPLES = 5000


class Estimate(NamedTuple):
    value: Any  # A number, or a list of them.
    interval: list[Any] | None


def _game_means(games: Sequence[Scores]) -> Scores:
    return np.stack([runs.mean(-1) for runs in games], -1)


def mean(games: Sequence[Scores]) -> Scores:
    return np.asarray(_game_means(games).mean(-1))


def median(games: Sequence[Scores]) -> Scores:
    return np.asarray(np.median(_game_means(games), -1))


def interquartile_mean(games: Sequence[Scores]) -> Scores:
    """The mean of the middle half of all runs. Games with fewer runs weigh as much as the rest."""
    common = math.lcm(*(runs.shape[-1] for runs in games))
    pooled = np.concatenate([runs.repeat(common // runs.shape[-1], -1) for runs in games], -1)
    return np.asarray(trim_mean(pooled, 0.25, axis=-1))


def superhuman_games(games: Sequence[Scores]) -> Scores:
    """How many games a run wins against the human score, on average."""
    return np.asarray(_game_means([1.0 * (runs > 1) for runs in games]).sum(-1))


def profile(thresholds: Scores) -> Statistic:
    """The share of runs above each threshold, along a new first axis."""
    return lambda games: mean([1.0 * np.less.outer(thresholds, runs) for runs in games])


def estimate(statistic: Statistic, games: Sequence[Scores]) -> Estimate:
    """With a 95% interval from resampling each game's runs, if every game has several."""
    value = statistic(games).tolist()
    if min(map(len, games)) < 2:
        return Estimate(value, None)
    result = bootstrap(
        games,
        lambda *resampled, axis: statistic(resampled),
        n_resamples=_RESAMPLES,
        batch=500,
        vectorized=True,
        axis=-1,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return Estimate(value, [bound.tolist() for bound in result.confidence_interval])


def principal_components(rows: Sequence[Sequence[float]]) -> tuple[Scores, Scores]:
    """Each row's place on the first two components (N, 2), and their shares of the variance."""
    centred = np.asarray(rows) - np.mean(rows, 0)
    left, spread, _ = np.linalg.svd(np.pad(centred, ((0, 0), (0, 1))), full_matrices=False)
    return (left * spread)[:, :2], spread[:2] ** 2 / max((spread**2).sum(), 1e-30)
