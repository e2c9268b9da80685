"""Time an update with one rank and with two, each of one thread.

    python benchmarks/ranks.py [--preset quick] [--rounds 20] [key=value ...]

Both are timed in turn in the same two processes; the second rank waits while the first is alone.
"""

import argparse
import json
import os
import socket
import subprocess
import sys

import torch

from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.hardware import Hardware, tune_process
from lzero_mhwa.learning.losses import window_length
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.ranks import joined_ranks
from lzero_mhwa.settings import load_config


def launch() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared = {**os.environ, **address, "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *sys.argv]
    for process in [subprocess.Popen(command, env={**shared, "RANK": rank}) for rank in "01"]:
        process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="quick")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        launch()
        return
    tune_process()
    config = load_config([options.preset], ["loss.world_only_updates=0", *options.overrides])
    hardware, vocabulary = Hardware.select("cpu", config.precision), config.tokenizer.vocabulary
    length = window_length(config.model.context_frames, config.loss)
    windows = Windows.random(config.train.batch_size, length, vocabulary)

    def new_updater() -> Updater:
        torch.manual_seed(0)
        model = Mhwa(config.model, vocabulary, {"": range(18)})
        model.adopt_codes(torch.randn(vocabulary, 196))
        return Updater(model, config, hardware)

    alone = new_updater()
    with joined_ranks(hardware.device) as ranks:
        together = new_updater()
        jobs = {
            "one_rank": lambda: (ranks.leads and alone.update(windows), ranks.any(False)),
            "two_ranks": lambda: together.update(windows),
        }
        seconds = in_turn(jobs, options.rounds)
    if ranks.leads:
        print(json.dumps({**seconds, "speed_up": seconds["one_rank"] / seconds["two_ranks"]}))


if __name__ == "__main__":
    main()
