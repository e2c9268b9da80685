"""Time `unizero_mhwa` beside LightZero's UniZero on its own Atari config, in turn.

    python benchmarks/versus_unizero.py [--steps 6] [--rounds 3] [--batch-size 64]

Both have random weights, width 768, 50 simulations and 8 environments of Pong. Collection is
`MuZeroCollector` on episodes cut at `--steps`, without the resets.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.hardware import tune_process
from lzero_mhwa.lightzero import upstream
from lzero_mhwa.lightzero.configs import compiled_config
from lzero_mhwa.lightzero.playing import collect_segments, make_envs, scratch_logs
from lzero_mhwa.lightzero.unizero.conversion import convert
from lzero_mhwa.lightzero.unizero.replay import LatentReplay
from lzero_mhwa.lightzero.upstream_lightzero import MuZeroCollector
from lzero_mhwa.model.moe import Experts
from lzero_mhwa.quiet import quiet_imports
from lzero_mhwa.run import RunFolder

ENVS = 8


class Clocked:
    """Times a collect mode from its first decision to its last."""

    def __init__(self, mode: Any) -> None:
        self._starts: list[float] = []
        self.mode = mode._replace(forward=partial(self._forward, mode.forward))

    def _forward(self, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self._starts.append(time.perf_counter())
        return forward(*arguments, **keywords)

    def steps_per_second(self) -> float:
        starts, self._starts = self._starts, []
        return ENVS * (len(starts) - 1) / (starts[-1] - starts[0])


def size(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def stock_configs() -> Any:
    from zoo.atari.config import atari_unizero_config

    with patch("lzero.entry.train_unizero") as entry:
        atari_unizero_config.main("PongNoFrameskip-v4", 0)
    main_config, create_config = entry.call_args.args[0]
    main_config.policy.device = main_config.policy.model.world_model_cfg.device = "cpu"
    create_config.env_manager.type = "base"
    return main_config, create_config


def compare(options: argparse.Namespace, folder: Path, logs: dict[str, Any]) -> dict[str, Any]:
    from ding.envs import create_env_manager, get_vec_env_setting
    from lzero.mcts import UniZeroGameBuffer

    steps, rounds, batch_size = options.steps, options.rounds, options.batch_size
    main_config, create_config = stock_configs()
    main_config.policy.batch_size = batch_size
    config = convert(main_config, create_config, None)
    config.env.max_episode_steps = main_config.env.collect_max_episode_steps = steps
    config.device = "cpu"
    cfg = upstream.compile_config(main_config, auto=True, create_cfg=create_config, save_cfg=False)
    stock = upstream.create_policy(cfg.policy, enable_field=["learn", "collect"])
    ours = upstream.create_policy(compiled_config(config, RunFolder(folder)).policy)
    env_class, env_configs, _ = get_vec_env_setting(cfg.env)
    envs = create_env_manager(cfg.env.manager, [partial(env_class, cfg=c) for c in env_configs])
    envs.seed(0)
    clocks = {"stock": Clocked(stock.collect_mode), "ours": Clocked(ours.collect_mode)}
    collector = MuZeroCollector(
        env=envs, policy=clocks["stock"].mode, policy_config=cfg.policy, **logs
    )
    buffer, replay = UniZeroGameBuffer(cfg.policy), LatentReplay(config, RunFolder(folder))

    rates: dict[str, list[float]] = {"stock": [], "ours": []}
    for _ in range(rounds):
        buffer.push_game_segments(collector.collect(policy_kwargs={"temperature": 1, "epsilon": 0}))
        ours.explore("Pong", range(ENVS))
        played = collect_segments(
            make_envs(ours.env_config("Pong", config.env), range(ENVS)), clocks["ours"].mode
        )
        replay.add_round({"Pong": [ours.pack(*episode) for episode in played]})
        for name, clock in clocks.items():
            rates[name].append(clock.steps_per_second())

    sampled = []
    updates = {
        "stock_sample": lambda: sampled.append(buffer.sample(batch_size, stock)),
        "stock_step": lambda: stock.learn_mode.forward([*sampled.pop(), 0]),
        "ours_sample_and_step": lambda: ours.learn_mode.forward(replay.batch(0)),
    }
    backbone = ours.trained.model.network.backbone
    idle = sum(size(module) for module in backbone.modules() if isinstance(module, Experts)) // 2
    return {
        "active_transformer_parameters": {
            "stock": size(stock._model.world_model.transformer),
            "ours": size(backbone) - idle,
        },
        "steps_per_second": {name: statistics.median(own) for name, own in rates.items()},
        "update_seconds": in_turn(updates, rounds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()
    tune_process()
    with TemporaryDirectory() as folder, scratch_logs() as logs, quiet_imports():
        figures = compare(options, Path(folder), logs)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
