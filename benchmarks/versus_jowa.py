"""Time `mhwa-77m` and JOWA-150M in turn: training, acting and planning.

    python benchmarks/versus_jowa.py --jowa DIR [--json]

Both sides have random weights, fp32, 8 frames of context, the same VQ-VAE architecture and the
same search sizes. A decision is timed from a frame of random play to the action.
"""

import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from jowa_peer import JowaPeer
from numpy.typing import NDArray

from lzero_mhwa.agent import Agent
from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.cli.common import AsJson, new_app, print_table, run_app
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.recording import play_episode
from lzero_mhwa.hardware import Hardware, tune_process
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.progress import note
from lzero_mhwa.settings import load_config, with_play_settings
from lzero_mhwa.tokenizer.storage import new_tokenizer
from lzero_mhwa.trained import Trained

GAME = "Seaquest"
ENVS = 16
DEPTHS = {"greedy": 0, "beam": 2, "mcts": 3}
app = new_app()


class Ours:
    def __init__(self, preset: str, hardware: Hardware) -> None:
        config = load_config([preset], ["plan.history=8", "loss.world_only_updates=0"])
        model = Mhwa(config.model, config.tokenizer.vocabulary, {"Boxing": range(18)})
        tokenizer = new_tokenizer(config.tokenizer).to(hardware.device)
        self._trained = Trained(config, model.to(hardware.device), tokenizer, hardware)

    def trainer(self, windows: Windows) -> Callable[[], object]:
        updater = Updater(self._trained.model, self._trained.config, self._trained.hardware)
        return lambda: updater.update(windows)

    def player(self, planner: str, depth: int, frames: NDArray[np.uint8]) -> Callable[[], object]:
        """One decision for each environment, with full histories. `frames` is (8, N, 84, 84)."""
        depths = [f"plan.{name}={max(depth, 1)}" for name in ("horizon", "max_depth")]
        agent = Agent(
            replace(self._trained, config=with_play_settings(self._trained.config, depths))
        )
        stream = itertools.cycle(frames)
        for _ in frames:
            agent.act(next(stream))
        agent.config.eval.planner = planner
        return lambda: agent.act(next(stream))


class Pair(NamedTuple):
    peer: float
    ours: float


def time_decisions(peer: JowaPeer | Ours, hardware: Hardware, rounds: int) -> dict[str, list[Pair]]:
    """Each round draws our weights anew, since they decide how good drafts are."""
    rules = EnvConfig(max_episode_steps=100)
    episodes = [play_episode(GAME, "random", rules, 0, index) for index in range(ENVS)]
    frames = np.stack([episode.frames[-8:] for episode in episodes], 1)
    peers = {name: peer.player(name, depth, frames[:, :1]) for name, depth in DEPTHS.items()}
    draws: dict[str, list[Pair]] = defaultdict(list)
    for seed in range(rounds):
        note(f"Timing decisions, round {seed + 1} of {rounds}")
        torch.manual_seed(seed)
        ours = Ours("mhwa-77m", hardware)
        for planner, depth in DEPTHS.items():
            jobs = {"peer": peers[planner], "ours": ours.player(planner, depth, frames[:, :1])}
            if planner == "greedy":
                draws["act"].append(Pair(**in_turn(jobs, 5)))
                continue
            # Filling the histories has warmed both sides up.
            times = in_turn({**jobs, "batch": ours.player(planner, depth, frames)}, 1, warm_up=0)
            draws[planner].append(Pair(times["peer"], times["ours"]))
            # JOWA plans for one environment at a time, so its cost for each is the same.
            draws[f"{planner}_{ENVS}_envs"].append(Pair(times["peer"], times["batch"] / ENVS))
    return draws


@app.command(help=__doc__)
def main(
    jowa: Annotated[Path | None, typer.Option(help="A checkout of JOWA.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds of each task.")] = 5,
    planning: Annotated[bool, typer.Option(help="Also time acting and searching.")] = True,
    batch: Annotated[int, typer.Option(min=1, help="Sequences in an update.")] = 4,
    as_json: AsJson = False,
) -> None:
    tune_process()
    torch.manual_seed(0)
    hardware = Hardware.select("auto", "fp32")
    import_module("lzero_mhwa.lightzero.mcts")  # Or the first timed search would pay for it.
    with redirect_stdout(sys.stderr):  # JOWA prints as it is built.
        peer, smaller = (
            JowaPeer(jowa, hardware.device, size) if jowa else Ours(f"jowa-{size}", hardware)
            for size in ("150M", "70M")
        )
    peer_name = "JOWA-150M, its own code" if jowa else "our jowa-150m preset, not JOWA's code"
    note(f"Peer: {peer_name}")
    draws = time_decisions(peer, hardware, rounds) if planning else {}
    note("Timing training")
    windows = Windows.random(batch, 8, 2048)
    sides = {"train": peer, "train_against_70m": smaller, "ours": Ours("mhwa-77m", hardware)}
    times = in_turn({name: side.trainer(windows) for name, side in sides.items()}, rounds)
    own = times.pop("ours")
    draws |= {name: [Pair(time / batch, own / batch)] for name, time in times.items()}

    seconds = {
        name: dict(zip(Pair._fields, np.median(pairs, 0).tolist(), strict=True))
        for name, pairs in draws.items()
    }
    speedup = {name: times["peer"] / times["ours"] for name, times in seconds.items()}
    by_draw = {name: [pair.peer / pair.ours for pair in pairs] for name, pairs in draws.items()}
    setting = f"{hardware}, {torch.get_num_threads()} threads, random weights"
    if as_json:
        figures = {"seconds": seconds, "speedup": speedup, "speedup_by_draw": by_draw}
        print(json.dumps({"peer": peer_name, "setting": setting, **figures}))
        return
    rows = [
        [
            name,
            *(f"{time:.3f}" for time in times.values()),
            f"{speedup[name]:.2f}x",
            " ".join(f"{ratio:.1f}" for ratio in by_draw[name]),
        ]
        for name, times in seconds.items()
    ]
    title = f"Seconds for a decision or a sequence, against {peer_name} ({setting})"
    print_table(TextTable(title, ["Task", "Peer", "mhwa-77m", "Speed-up", "By draw"], rows))


if __name__ == "__main__":
    run_app(app)
