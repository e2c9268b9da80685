"""Everything that the plugin takes from DI-engine, imported and run without its noise."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Hide notices about optional and unmaintained packages, some of which are plain prints."""
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), quiet_logs():
        yield


@contextmanager
def quiet_logs() -> Iterator[None]:
    """Keep DI-engine's log lines in its log files, and leave the process's logging as it was.

    It prints through the root logger, to which it adds a handler unless there is one.
    """
    root, silence = logging.getLogger(), logging.NullHandler()
    level = root.level
    root.addHandler(silence)
    try:
        yield
    finally:
        root.removeHandler(silence)
        root.setLevel(level)
        for name in "learner_logger", "evaluator_logger":
            logger = logging.getLogger(name)
            for handler in list(logger.handlers):  # Or the next run would write to this one's.
                logger.removeHandler(handler)
                handler.close()


def experiment_name(folder: Path) -> str:
    """DI-engine's workers put `./` before the name, so an absolute path would not work."""
    return os.path.relpath(folder.resolve())


with quiet_imports():
    from ding.config import compile_config
    from ding.envs import BaseEnv, BaseEnvTimestep, create_env_manager, get_vec_env_setting
    from ding.policy import Policy, create_policy
    from ding.utils import DATASET_REGISTRY, ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY
    from ding.utils.data import create_dataset
    from ding.worker import BaseLearner, InteractionSerialEvaluator
    from gym import spaces
    from tensorboardX import SummaryWriter

__all__ = [
    "DATASET_REGISTRY",
    "ENV_REGISTRY",
    "MODEL_REGISTRY",
    "POLICY_REGISTRY",
    "BaseEnv",
    "BaseEnvTimestep",
    "BaseLearner",
    "InteractionSerialEvaluator",
    "Policy",
    "SummaryWriter",
    "compile_config",
    "create_dataset",
    "create_env_manager",
    "create_policy",
    "experiment_name",
    "get_vec_env_setting",
    "quiet_imports",
    "quiet_logs",
    "spaces",
]
