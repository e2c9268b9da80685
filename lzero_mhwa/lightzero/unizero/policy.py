"""The policy in DI-engine's registry: a thin shell around `LatentUpdater` and `LatentAgent`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from easydict import EasyDict
from numpy.typing import NDArray
from scipy.stats import entropy
from torch import Tensor

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.lightzero.players import Decisions, SegmentPolicy
from lzero_mhwa.lightzero.unizero.learning import LatentUpdater
from lzero_mhwa.lightzero.unizero.model import LatentModel
from lzero_mhwa.lightzero.unizero.replay import LatentWindows, episode_records
from lzero_mhwa.lightzero.unizero.search import LatentAgent
from lzero_mhwa.lightzero.unizero.tasks import task_env_config
from lzero_mhwa.lightzero.unizero.trained import LatentTrained
from lzero_mhwa.lightzero.upstream import POLICY_REGISTRY
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.settings import config_from_dict


class UniZeroMhwaPolicy(SegmentPolicy):
    config: ClassVar[dict[str, Any]] = {"type": "unizero_mhwa"}

    def _create_model(self, cfg: EasyDict, model: LatentModel | None = None) -> LatentModel:
        self.trained = LatentTrained.new(config_from_dict(cfg.settings))
        if model is not None:
            self.trained.model.load_state_dict(model.state_dict())
        self.tasks = self.trained.config.tasks
        return self.trained.model

    def env_config(self, task: str, rules: EnvConfig) -> EasyDict:
        return task_env_config(self.trained.config, task, rules)

    def _init_learn(self) -> None:
        self._updater = LatentUpdater(self.trained)

    def _forward_learn(self, data: LatentWindows) -> dict[str, float]:
        return self._updater.update(data)

    def _monitor_vars_learn(self) -> list[str]:
        return ["total", "latent", "reward", "value", "policy", "gradient_norm"]

    def _state_dict_learn(self) -> dict[str, Any]:
        return self._updater.state_dict()

    def _load_state_dict_learn(self, state_dict: dict[str, Any]) -> None:
        self._updater.load_state_dict(state_dict)

    def _init_eval(self) -> None:
        self.play(self.tasks[0])

    def play(self, task: str, epsilon: float = 0.0, seeds: Sequence[int] = ()) -> None:
        self._agent = LatentAgent(self.trained, task, Exploration(epsilon, seeds))

    def _reset_eval(self, data_id: list[int] | None = None, **_: Any) -> None:
        self._agent.reset(data_id)

    def _init_collect(self) -> None:
        self.explore(self.tasks[0], ())

    def explore(self, task: str, seeds: Sequence[int]) -> None:
        random = Exploration(self.trained.config.online.epsilon, [seed + 1 for seed in seeds])
        self._collector = LatentAgent(self.trained, task, random, seeds)

    def _reset_collect(self, data_id: list[int] | None = None, **_: Any) -> None:
        self._collector.reset(data_id)

    def pack(self, segment: Any, timed_out: bool) -> NDArray[Any]:
        return episode_records(segment, timed_out, self.trained.model.spaces)

    def _decide(
        self, observations: Tensor, masks: Any, envs: list[int], collect: bool
    ) -> Decisions:
        observations = observations.reshape(len(envs), *self.trained.model.spaces.shape)
        agent = self._collector if collect else self._agent
        chosen = agent.act(observations, torch.as_tensor(np.asarray(masks)), envs)
        spreads = entropy(chosen.visits, base=2, axis=1)
        return {
            env: {
                "action": chosen.actions[row],
                "predicted_value": chosen.values[row],
                "searched_value": chosen.values[row],  # Value targets do not come from the search.
                "visit_count_distributions": chosen.visits[row].tolist(),
                "visit_count_distribution_entropy": float(spreads[row]),
            }
            for row, env in enumerate(envs)
        }


POLICY_REGISTRY.register("unizero_mhwa", UniZeroMhwaPolicy)
