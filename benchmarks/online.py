"""Time online fine-tuning in the serial and the parallel pipeline, and watch a run grow.

    python benchmarks/online.py RUN [--collectors 0 1] [key=value ...]

For each pipeline it prints the steps played a second, and for each tenth of the rounds their speed
and the learner's resident memory.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil

from lzero_mhwa.finetuning.recipe import finetune_config
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.lightzero.entry import train_mhwa
from lzero_mhwa.lightzero.replay import MixedReplay
from lzero_mhwa.run import RunFolder


def measure(run: RunFolder, overrides: list[str]) -> dict[str, object]:
    marks, add_round = [], MixedReplay.add_round

    def marked(replay: MixedReplay, played: dict[str, list[bytes]]) -> None:
        add_round(replay, played)
        steps = sum(length for own in replay.episodes.values() for length, _ in own)
        marks.append((time.perf_counter(), steps, psutil.Process().memory_info().rss / 1e6))

    brief = ["online.evaluations=0", "eval.episodes=1", "eval.drift_windows=1"]
    config = finetune_config(run, None, [], True, overrides=[*brief, *overrides])
    with TemporaryDirectory() as folder, patch.object(MixedReplay, "add_round", marked):
        train_mhwa(ding_configs(config, Path(folder)))
    # From the first round's arrival on, which leaves start-up out.
    seconds, steps, memory = np.array(marks)[
        np.unique(np.linspace(0, len(marks) - 1, 11).astype(int))
    ].T
    return {
        "steps_per_second": round((steps[-1] - steps[0]) / (seconds[-1] - seconds[0])),
        "by_tenth": (np.diff(steps) / np.diff(seconds)).round().tolist(),
        "resident_mb": memory.round().tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--collectors", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    for count in options.collectors:
        figures = measure(options.run, [*options.overrides, f"online.collectors={count}"])
        print(json.dumps({"collectors": count, **figures}))


if __name__ == "__main__":
    main()
