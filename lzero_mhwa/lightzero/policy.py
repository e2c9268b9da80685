"""The policy in DI-engine's registry: a thin shell around `Updater` and `Agent`."""

from dataclasses import asdict
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from easydict import EasyDict

from lzero_mhwa.agent import Agent
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.lightzero.upstream import POLICY_REGISTRY, Policy
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.settings import config_from_dict
from lzero_mhwa.tokenizer.storage import load_tokenizer
from lzero_mhwa.trained import Trained


class MhwaPolicy(Policy):
    """Learns offline and evaluates. Its run folder must hold a tokenizer: see `WindowDataset`."""

    config: ClassVar[dict[str, Any]] = {
        "type": "mhwa",
        "learn": {"train_epoch": 1},
        "collect": {"data_type": "mhwa"},
    }

    def __init__(
        self, cfg: EasyDict, model: Mhwa | None = None, enable_field: list[str] | None = None
    ) -> None:
        super().__init__(cfg, model, enable_field or ["learn", "eval"])
        self._device = str(self.trained.hardware.device)

    def default_model(self) -> tuple[str, list[str]]:
        return "mhwa", ["lzero_mhwa.lightzero.model"]

    def _create_model(self, cfg: EasyDict, model: Mhwa | None = None) -> Mhwa:
        config, run = config_from_dict(cfg.settings), RunFolder(cfg.run_dir)
        hardware = Hardware.select(config.device, config.precision)
        tokenizer = load_tokenizer(run.tokenizer_file)
        if model is None:
            games = run.read(run.data_file)["games"]
            cfg.model.update(
                asdict(config.model),
                vocabulary=tokenizer.config.vocabulary,
                legal_actions={game: games[game]["legal_actions"] for game in config.games},
            )
            torch.manual_seed(derive_seed(config.seed, "weights"))
            model = super()._create_model(cfg)
            assert model is not None
            model.adopt_codes(tokenizer.code_vectors)
        device = hardware.device
        self.trained = Trained(config, model.to(device), tokenizer.to(device), hardware)
        return model

    def _init_learn(self) -> None:
        self._updater = Updater(self.trained.model, self.trained.config, self.trained.hardware)

    def _forward_learn(self, data: Windows | list[Windows]) -> dict[str, float]:
        return self._updater.update(data if isinstance(data, Windows) else Windows.join(data))

    def _monitor_vars_learn(self) -> list[str]:
        return ["total", "token", "reward", "end", "td", "cql", "q_value", "gradient_norm"]

    def _state_dict_learn(self) -> dict[str, Any]:
        return self._updater.state_dict()

    def _load_state_dict_learn(self, state_dict: dict[str, Any]) -> None:
        self._updater.load_state_dict(state_dict)

    def _init_eval(self) -> None:
        self._eval_model = self.trained.model
        self.play(self.trained.model.games[0])

    def play(self, game: str) -> None:
        """Choose the game that evaluation plays; at first, the model's first."""
        self._agent = Agent(self.trained, game)

    def _reset_eval(self, data_id: list[int] | None = None, **_: Any) -> None:
        self._agent.reset(data_id)

    def _forward_eval(self, data: dict[int, dict[str, Any]], **_: Any) -> dict[int, dict[str, Any]]:
        # The evaluator casts frames to float32 and leaves their values as they are.
        frames = np.concatenate([obs["observation"] for obs in data.values()]).astype(np.uint8)
        actions = self._agent.act(frames, list(data))
        return {env: {"action": action} for env, action in zip(data, actions[:, None], strict=True)}

    def _offline_only(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("the mhwa policy learns offline and has no collect mode")

    _init_collect = _forward_collect = _process_transition = _get_train_sample = _offline_only


POLICY_REGISTRY.register("mhwa", MhwaPolicy)
POLICY_REGISTRY.register("mhwa_command", MhwaPolicy)  # The name that DI-engine's entries ask for.
