"""Time each command and Python entry point on a small input, and on one ten times larger.

    python benchmarks/commands.py [--game Seaquest] [--steps 3000]

Commands are timed as whole processes, start-up included. The model is `quick`.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lzero_mhwa import Agent, Dataset, DreamEnv
from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.cli.common import print_table

sys.path.append(str(Path(__file__).parent.parent))
from tests.foreign_files import columns_of

Timings = dict[str, tuple[str, float]]  # By task: the size of its input, and its seconds.


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def measure(folder: Path, game: str, steps: int, scale: int) -> Timings:
    timings: Timings = {}

    def command(task: str, size: str, line: str) -> None:
        words = [sys.executable, "-m", "lzero_mhwa", *line.split()]
        timings[task] = (
            size,
            seconds(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True)),
        )

    steps, updates, played, planned = (scale * n for n in (steps, 20, 100, 5))
    data = f"{steps:,} steps"
    command("--help", "", "--help")
    command("data collect", data, f"data collect --game {game} --out data --steps {steps}")
    command("data info", data, "data info data")
    dataset = Dataset.open(folder / "data")
    np.savez(folder / "arrays.npz", **columns_of(list(dataset)))
    options = f"--game {game} --action-ids ale --rom current"
    command("data import", data, f"data import arrays.npz --out imported {options}")
    brief = "eval.episodes=1 eval.drift_windows=8 env.max_episode_steps=10"
    line = f"train --data data --run-dir run train.updates={updates} {brief}"
    command("train", f"{data}, {updates} updates", line)
    command("data tokenize", data, "data tokenize imported --tokenizer run/tokenizer.safetensors")
    for planner, cap in ("greedy", played), ("beam", planned), ("mcts", planned):
        line = f"eval run --planner {planner} --episodes 8 env.max_episode_steps={cap}"
        command(f"eval, {planner}", f"8 episodes of up to {cap} steps", line)
    command("drift", f"{16 * scale} windows", f"drift run eval.drift_windows={16 * scale}")
    command("dream", f"{planned} steps", f"dream run --steps {planned}")
    for number in range(scale):
        (folder / f"{number}.json").write_bytes((folder / "run" / "results.json").read_bytes())
    results = " ".join(f"{number}.json" for number in range(scale))
    command("report", f"{scale} results", f"report {results}")

    agent, dream = Agent.load(folder / "run"), DreamEnv.load(folder / "run")
    frames = dataset.episode(0).frames[:50]
    dream.reset(seed=0)
    timings["Dataset.episode"] = data, seconds(lambda: sum(map(len, dataset)))
    timings["Agent.act"] = (
        f"50 steps of {scale} environments",
        seconds(lambda: [agent.act(np.stack([frame] * scale)) for frame in frames]),
    )
    timings["DreamEnv.step"] = (
        f"{planned} steps",
        seconds(lambda: [dream.step(0) for _ in range(planned)]),
    )
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Seaquest")
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        small = measure(Path(first), options.game, options.steps, 1)
        large = measure(Path(second), options.game, options.steps, 10)
    rows = [
        [task, size, f"{took:.2f}", f"{large[task][1]:.2f}"] for task, (size, took) in small.items()
    ]
    print_table(
        TextTable(f"Seconds on {options.game}", ["Task", "Small input", "Small", "10x"], rows)
    )


if __name__ == "__main__":
    main()
