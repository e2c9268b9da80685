"""Everything that the plugin takes from DI-engine, imported and run without its noise."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lzero_mhwa.quiet import quiet_imports, quiet_root_logger


@contextmanager
def quiet_logs() -> Iterator[None]:
    """Keep the workers' log lines in their files, and close those afterwards."""
    complained, logging.raiseExceptions = logging.raiseExceptions, False  # Of a full disk.
    try:
        with quiet_root_logger():
            yield
    finally:
        logging.raiseExceptions = complained
        for name in "learner_logger", "evaluator_logger", "collector_logger":
            logger = logging.getLogger(name)
            for handler in list(logger.handlers):  # Or the next run would write to this one's.
                logger.removeHandler(handler)
                with suppress(OSError):
                    handler.close()


def experiment_name(folder: Path) -> str:
    """DI-engine's workers put `./` before the name, so an absolute path would not work."""
    return os.path.relpath(folder.resolve())


with quiet_imports():
    from ding.config import compile_config
    from ding.envs import BaseEnv, BaseEnvManager, BaseEnvTimestep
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
    "BaseEnvManager",
    "BaseEnvTimestep",
    "BaseLearner",
    "InteractionSerialEvaluator",
    "Policy",
    "SummaryWriter",
    "compile_config",
    "create_dataset",
    "create_policy",
    "experiment_name",
    "quiet_logs",
    "spaces",
]
