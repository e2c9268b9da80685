"""The one evaluation path, on DI-engine's `InteractionSerialEvaluator`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from easydict import EasyDict

from lzero_mhwa.analysis.pictures import encode_images
from lzero_mhwa.analysis.scores import game_result
from lzero_mhwa.config import Config
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.files import write_bytes
from lzero_mhwa.lightzero.configs import MAX_PARALLEL_ENVS, ding_configs
from lzero_mhwa.lightzero.playing import Outcomes, evaluated, make_envs
from lzero_mhwa.lightzero.upstream import compile_config, create_policy
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.protocol import Protocol
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import Trained

_CLIP_STEPS = 450  # 30 seconds of play.


def compiled_config(config: Config, run: RunFolder) -> EasyDict:
    main_config, create_config = ding_configs(config, run.path)
    # Saving would rename an existing folder, and copy the working directory's git diff into it.
    return compile_config(
        main_config, seed=config.seed, auto=True, create_cfg=create_config, save_cfg=False
    )


def evaluate_game(
    trained: Trained, run: RunFolder, game: str, clip_file: Path | None = None
) -> dict[str, Any]:
    """Score a model on the ROM that its data came from, under its settings' protocol."""
    config, data = trained.config, run.read(run.data_file)["games"][game]
    protocol, recorded_on = Protocol.of(config), trained.roms.get(game)
    rom_md5 = AtariGame(game, protocol.env, recorded_on).rom_md5
    cfg = compiled_config(config, run)
    cfg.env.update(game=game, protocol=asdict(protocol.env), recorded_on=recorded_on)
    policy = create_policy(cfg.policy, model=trained, enable_field=["eval"])

    def player(seeds: Sequence[int]) -> Any:
        policy.play(game, protocol.epsilon, seeds)
        return policy.eval_mode

    usual_steps = min(data["steps"] / data["episodes"], protocol.env.max_episode_steps)
    outcomes = play_episodes(cfg.env, game, player, config, usual_steps, clip_file)
    return {**game_result(game, outcomes, data), "rom_md5": rom_md5}


def play_episodes(
    env_cfg: Mapping[str, Any],
    game: str,
    player: Callable[[Sequence[int]], Any],
    config: Config,
    usual_steps: float,
    clip_file: Path | None = None,
) -> Outcomes:
    """Play whole episodes. Episode i has the same seed whatever the number of episodes.

    `player` turns the seeds of a batch of episodes into the eval mode of a policy.
    """
    seeds = [derive_seed(config.seed, "evaluate", game, i) for i in range(config.eval.episodes)]
    outcomes: Outcomes = {"eval_episode_return": [], "steps": [], "timed_out": []}
    with progress_bar(f"Evaluate {game}", len(seeds)) as bar:

        def show_progress(observations: dict[int, Any]) -> None:
            # An episode's length is unknown, so it is taken to be the usual one.
            age = float(next(iter(observations.values()))["timestep"])
            bar.update(started - len(observations) * max(1 - age / usual_steps, 0.05))

        for first in range(0, len(seeds), MAX_PARALLEL_ENVS):
            batch = seeds[first : first + MAX_PARALLEL_ENVS]
            started, filmed = first + len(batch), clip_file if first == 0 else None
            envs = make_envs(EasyDict(env_cfg), batch, {"clip_steps": _CLIP_STEPS if filmed else 0})
            with evaluated(envs, player(batch), show_progress) as played:
                if filmed:
                    write_bytes(filmed, encode_images(envs.clip[0]))
            for name, values in outcomes.items():
                values += played[name]
        bar.update(len(seeds))
    return outcomes
