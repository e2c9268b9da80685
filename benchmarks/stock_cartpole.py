"""Train LightZero's UniZero on its own CartPole config, and print its learning curve.

    python benchmarks/stock_cartpole.py [--seed 0] [--steps 10000]

Each line has the steps played so far and the mean return of the last round of collection, which
`results.json` holds for `unizero_mhwa` under `games.CartPole.online`.
"""

import argparse
import json
import os
import sys
import time
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from lzero_mhwa.hardware import tune_process
from lzero_mhwa.lightzero.upstream_lightzero import MuZeroCollector
from lzero_mhwa.quiet import quiet_imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    tune_process()
    collect, started, out = MuZeroCollector.collect, time.perf_counter(), sys.stdout

    def reported(collector: Any, *arguments: Any, **keywords: Any) -> Any:
        before = collector.envstep
        segments = collect(collector, *arguments, **keywords)
        mean = (collector.envstep - before) / main_config.policy.n_episode  # A step earns 1.
        point = {
            "steps": collector.envstep,
            "return": mean,
            "seconds": round(time.perf_counter() - started),
        }
        print(json.dumps(point), file=out, flush=True)
        return segments

    with (
        TemporaryDirectory() as folder,
        quiet_imports(),
        patch.object(MuZeroCollector, "collect", reported),
    ):
        from lzero.entry import train_unizero
        from zoo.classic_control.cartpole.config.cartpole_unizero_config import (
            create_config,
            main_config,
        )

        os.chdir(folder)
        create_config.env_manager.type = "base"
        main_config.policy.model.world_model_cfg.device = "cpu"
        train_unizero([main_config, create_config], options.seed, max_env_step=options.steps)


if __name__ == "__main__":
    main()
