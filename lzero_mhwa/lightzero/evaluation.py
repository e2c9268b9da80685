"""The one evaluation path, on DI-engine's `InteractionSerialEvaluator`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from easydict import EasyDict

from lzero_mhwa.analysis.pictures import encode_images
from lzero_mhwa.analysis.scores import game_result
from lzero_mhwa.checkpoint import deferred_interrupt
from lzero_mhwa.config import Config
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.files import write_bytes
from lzero_mhwa.lightzero.configs import MAX_PARALLEL_ENVS, ding_configs
from lzero_mhwa.lightzero.upstream import (
    InteractionSerialEvaluator,
    SummaryWriter,
    compile_config,
    create_env_manager,
    create_policy,
    experiment_name,
    get_vec_env_setting,
    quiet_logs,
)
from lzero_mhwa.progress import progress_bar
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
    """Play whole episodes. Episode i has the same seed whatever the number of episodes."""
    config, data = trained.config, run.read(run.data_file)["games"][game]
    cfg = compiled_config(config, run)
    cfg.env.game = game
    policy = create_policy(cfg.policy, model=trained.model, enable_field=["eval"])
    policy.play(game)
    seeds = [derive_seed(config.seed, "evaluate", game, i) for i in range(config.eval.episodes)]
    usual_steps = min(data["steps"] / data["episodes"], config.env.max_episode_steps)
    outcomes: dict[str, list[float]] = {"eval_episode_return": [], "steps": [], "timed_out": []}

    # The env manager turns a KeyboardInterrupt into a RuntimeError, so it must not see one.
    with progress_bar(f"Evaluate {game}", len(seeds)) as bar, deferred_interrupt() as interrupted:

        def forward(observations: dict[int, Any]) -> Any:
            if interrupted():
                raise KeyboardInterrupt
            # An episode's length is unknown, so it is taken to be like those in the data.
            age = float(next(iter(observations.values()))["timestep"])
            remaining = len(observations) * max(1 - age / usual_steps, 0.05)
            bar.update(started - remaining)
            return policy.eval_mode.forward(observations)

        for first in range(0, len(seeds), MAX_PARALLEL_ENVS):
            batch = seeds[first : first + MAX_PARALLEL_ENVS]
            started = first + len(batch)
            filmed = clip_file if first == 0 else None
            played = _play(cfg, policy.eval_mode._replace(forward=forward), batch, filmed)
            for name, values in outcomes.items():
                values += played[name]
        bar.update(len(seeds))

    return {
        **game_result(game, outcomes["eval_episode_return"], data["mean_return"]),
        "episode_steps": [int(steps) for steps in outcomes["steps"]],
        "time_outs": int(sum(outcomes["timed_out"])),
        "rom_md5": AtariGame(game, config.env).rom_md5,
    }


def _play(cfg: EasyDict, policy: Any, seeds: list[int], clip_file: Path | None) -> Any:
    """Play one episode in each of as many environments as there are seeds."""
    env_class, _, (env_config, *_) = get_vec_env_setting(EasyDict(cfg.env), collect=False)
    clip_steps = [_CLIP_STEPS if clip_file else 0] + [0] * (len(seeds) - 1)
    makers = [partial(env_class, EasyDict({**env_config, "clip_steps": n})) for n in clip_steps]
    # With one episode each, finished environments stop instead of playing on for nothing.
    manager = create_env_manager(EasyDict({**cfg.env.manager, "episode_num": 1}), makers)
    manager.seed(seeds, dynamic_seed=False)
    # The evaluator insists on a log file, and a run folder may be read-only.
    with TemporaryDirectory() as scratch, quiet_logs():
        evaluator = InteractionSerialEvaluator(
            cfg.policy.eval.evaluator,
            manager,
            policy,
            SummaryWriter(scratch, write_to_disk=False),
            experiment_name(Path(scratch)),
        )
        with closing(evaluator):
            _, played = evaluator.eval(n_episode=len(seeds))
            if clip_file:
                write_bytes(clip_file, encode_images(manager.clip[0]))
    return played
