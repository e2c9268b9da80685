"""What evaluation, collection and recording need of any agent, and the part that ours share."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, NoReturn, Protocol

import numpy as np
import torch
from easydict import EasyDict
from torch import Tensor

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.lightzero.upstream import Policy

Decisions = dict[int, dict[str, Any]]  # By environment, with the keys that LightZero reads.


class Player(Protocol):
    @property
    def tasks(self) -> list[str]: ...

    @property
    def eval_mode(self) -> Any: ...

    def env_config(self, task: str, rules: EnvConfig) -> EasyDict:
        """The registered environment that shows the task as this agent sees it."""

    def play(self, task: str, epsilon: float = 0.0, seeds: Sequence[int] = ()) -> None:
        """Choose the task that `eval_mode` plays, and the seeds of its random actions."""


def atari_env_config(game: str, rules: EnvConfig, **options: Any) -> EasyDict:
    return EasyDict(type="mhwa_atari", game=game, protocol=asdict(rules), **options)


class SegmentPolicy(Policy):
    """A policy that serves DI-engine's evaluator and LightZero's workers from one `_decide`."""

    config: ClassVar[dict[str, Any]] = {}

    def _decide(
        self, observations: Tensor, masks: Any, envs: list[int], collect: bool
    ) -> Decisions:
        raise NotImplementedError

    def _forward_eval(
        self, data: Any, action_mask: Any = None, *_: Any, ready_env_id: Any = None, **__: Any
    ) -> Decisions:
        """DI-engine's evaluator passes observations by environment, and LightZero's a batch."""
        if ready_env_id is not None:
            return self._decide(data, action_mask, _in_row_order(ready_env_id), False)
        observations, masks = (
            torch.stack([torch.as_tensor(obs[key]) for obs in data.values()])
            for key in ("observation", "action_mask")
        )
        decisions = self._decide(observations, masks, list(data), False)
        return {env: {"action": np.array([own["action"]])} for env, own in decisions.items()}

    def _forward_collect(
        self, data: Tensor, action_mask: Any, *_: Any, ready_env_id: Any, **__: Any
    ) -> Decisions:
        return self._decide(data, action_mask, _in_row_order(ready_env_id), True)

    def _by_segment(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("this policy collects with LightZero's MuZeroCollector")

    _process_transition = _get_train_sample = _by_segment


def _in_row_order(envs: Iterable[int]) -> list[int]:
    return list(envs)  # LightZero 0.2.0 passes a set, whose order its rows follow: never sort it.
