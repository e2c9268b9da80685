"""Timing things fairly on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def in_turn(
    jobs: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 1
) -> dict[str, float]:
    """Run the jobs alternately, and return each one's median seconds after the warm-up rounds."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(warm_up + rounds):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}
