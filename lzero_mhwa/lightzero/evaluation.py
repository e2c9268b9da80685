"""The one evaluation path, on DI-engine's `InteractionSerialEvaluator`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lzero_mhwa.analysis.pictures import encode_images
from lzero_mhwa.analysis.scores import game_result
from lzero_mhwa.config import Config
from lzero_mhwa.files import write_bytes
from lzero_mhwa.lightzero.configs import MAX_PARALLEL_ENVS
from lzero_mhwa.lightzero.players import Player
from lzero_mhwa.lightzero.playing import Outcomes, evaluated, make_envs
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.protocol import Protocol
from lzero_mhwa.seeding import derive_seed

_CLIP_STEPS = 450  # 30 seconds of play.
_USUAL_STEPS = 2000


def evaluate(
    player: Player,
    task: str,
    config: Config,
    data: Mapping[str, Any] | None = None,
    clip_file: Path | None = None,
) -> dict[str, Any]:
    """Play whole episodes under the settings' protocol. `data` is the game's entry in `data.json`.

    Episode i has the same seed whatever the number of episodes.
    """
    protocol = Protocol.of(config)
    env_config = player.env_config(task, protocol.env)
    seeds = [derive_seed(config.seed, "evaluate", task, i) for i in range(config.eval.episodes)]
    usual_steps = data["steps"] / data["episodes"] if data else _USUAL_STEPS
    usual_steps = min(usual_steps, protocol.env.max_episode_steps)
    outcomes: Outcomes = {"eval_episode_return": [], "steps": [], "timed_out": []}
    with progress_bar(f"Evaluate {task}", len(seeds)) as bar:

        def show_progress(observations: dict[int, Any]) -> None:
            # An episode's length is unknown, so it is taken to be the usual one.
            age = float(next(iter(observations.values()))["timestep"])
            bar.update(started - len(observations) * max(1 - age / usual_steps, 0.05))

        for first in range(0, len(seeds), MAX_PARALLEL_ENVS):
            batch = seeds[first : first + MAX_PARALLEL_ENVS]
            started, filmed = first + len(batch), clip_file if first == 0 else None
            envs = make_envs(env_config, batch, {"clip_steps": _CLIP_STEPS if filmed else 0})
            player.play(task, protocol.epsilon, batch)
            with evaluated(envs, player.eval_mode, show_progress) as played:
                rom_md5 = envs.rom_md5[0]
                if filmed and envs.clip[0]:
                    write_bytes(filmed, encode_images(envs.clip[0]))
            for name, values in outcomes.items():
                values += played[name]
        bar.update(len(seeds))
    return {**game_result(task, outcomes, data or {}), "rom_md5": rom_md5}
