"""Our settings as the `main_config` and `create_config` that DI-engine's entries take."""

from dataclasses import asdict
from pathlib import Path

from easydict import EasyDict

from lzero_mhwa.config import Config
from lzero_mhwa.run import RunFolder, default_run_dir

MAX_PARALLEL_ENVS = 16
_EPOCHS = 4


def ding_configs(config: Config, run_dir: str | Path | None = None) -> tuple[EasyDict, EasyDict]:
    """`policy.settings` holds every setting of ours; the other keys are what DI-engine reads."""
    run_dir, updates = run_dir or default_run_dir(config), config.train.updates
    # The stock offline pipeline runs whole epochs, and evaluates after each.
    epochs = next(n for n in (*range(_EPOCHS, 1000), 1) if updates % n == 0)
    main_config = {
        "exp_name": str(run_dir),
        "env": {
            "game": config.tasks[0],
            "protocol": asdict(config.env),
            "evaluator_env_num": min(config.eval.episodes, MAX_PARALLEL_ENVS),
            "n_evaluator_episode": config.eval.episodes,
            "stop_value": float("inf"),
        },
        "policy": {
            "settings": asdict(config),
            "run_dir": str(run_dir),
            "learn": {"batch_size": config.train.batch_size, "train_epoch": epochs},
            "eval": {"evaluator": {"eval_freq": updates // epochs}},
        },
    }
    create_config = {
        "env": {"type": "mhwa_atari", "import_names": ["lzero_mhwa.lightzero.env"]},
        "env_manager": {"type": "base"},
        "policy": {
            "type": "mhwa",
            "import_names": ["lzero_mhwa.lightzero.policy", "lzero_mhwa.lightzero.dataset"],
        },
    }
    if config.algorithm == "unizero_mhwa":
        names = ["lzero_mhwa.lightzero.unizero.policy"]
        create_config["policy"] = {"type": config.algorithm, "import_names": names}
    return EasyDict(main_config), EasyDict(create_config)


def compiled_config(config: Config, run: RunFolder) -> EasyDict:
    from lzero_mhwa.lightzero.upstream import compile_config  # Zoo scripts answer --help without.

    main_config, create_config = ding_configs(config, run.path)
    # Saving would rename an existing folder, and copy the working directory's git diff into it.
    return compile_config(
        main_config, seed=config.seed, auto=True, create_cfg=create_config, save_cfg=False
    )
