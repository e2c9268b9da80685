"""Epsilon-greedy play."""

from collections.abc import Iterator, Sequence

import numpy as np


class Exploration:
    """Each environment has its own coin, so an episode does not depend on those beside it."""

    def __init__(self, epsilon: float = 0.0, seeds: Sequence[int] = ()) -> None:
        self._epsilon = epsilon
        self._seeds = seeds
        self._generators: dict[int, np.random.Generator] = {}

    def overrule(self, envs: Sequence[int], legal: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Yield the rows that act at random in this step, each with its action."""
        for row, env in enumerate(envs if self._epsilon else ()):
            if env not in self._generators:
                self._generators[env] = np.random.default_rng([*self._seeds[env : env + 1]] or env)
            if self._generators[env].random() < self._epsilon:
                yield row, legal[self._generators[env].integers(len(legal))]
