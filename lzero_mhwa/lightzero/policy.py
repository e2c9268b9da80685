"""The policy in DI-engine's registry: a thin shell around `Updater` and `Agent`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar

import torch
from easydict import EasyDict
from torch import Tensor

from lzero_mhwa.agent import Agent
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.episodes import Episode
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.finetuning.rollouts import with_imagined_rows
from lzero_mhwa.finetuning.transfer import inherit_weights
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.lightzero.players import Decisions, SegmentPolicy, atari_env_config
from lzero_mhwa.lightzero.upstream import POLICY_REGISTRY
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.settings import config_from_dict
from lzero_mhwa.tokenizer.storage import load_tokenizer
from lzero_mhwa.trained import Trained

# LightZero's workers store search statistics, which MHWA does not learn from.
_NO_SEARCH = {
    "searched_value": 0.0,
    "predicted_value": 0.0,
    "visit_count_distributions": [1],
    "visit_count_distribution_entropy": 0.0,
}


class MhwaPolicy(SegmentPolicy):
    """Its run folder must hold a tokenizer: see `WindowDataset`. `model` may be a `Trained`."""

    config: ClassVar[dict[str, Any]] = {"type": "mhwa", "collect": {"data_type": "mhwa"}}

    def __init__(
        self,
        cfg: EasyDict,
        model: Mhwa | Trained | None = None,
        enable_field: list[str] | None = None,
    ) -> None:
        super().__init__(cfg, model, enable_field)
        self._device = str(self.trained.hardware.device)

    def default_model(self) -> tuple[str, list[str]]:
        return "mhwa", ["lzero_mhwa.lightzero.model"]

    def _create_model(self, cfg: EasyDict, model: Mhwa | Trained | None = None) -> Mhwa:
        if isinstance(model, Trained):
            self.trained = model
            return model.model
        config, run = config_from_dict(cfg.settings), RunFolder(cfg.run_dir)
        hardware = Hardware.select(config.device, config.precision)
        tokenizer, games = load_tokenizer(run.tokenizer_file), run.read(run.data_file)["games"]
        if model is None:
            cfg.model.update(
                asdict(config.model),
                vocabulary=tokenizer.config.vocabulary,
                legal_actions={game: games[game]["legal_actions"] for game in config.games},
            )
            torch.manual_seed(derive_seed(config.seed, "weights"))
            model = super()._create_model(cfg)
            assert isinstance(model, Mhwa)
            model.adopt_codes(tokenizer.code_vectors)
            if config.finetune.source and not run.checkpoints():
                parent = Trained.load(RunFolder(config.finetune.source), ["device=cpu"])
                inherit_weights(model, tokenizer, parent)
        device, roms = hardware.device, {game: data.get("rom_md5") for game, data in games.items()}
        self.trained = Trained(config, model.to(device), tokenizer.to(device), hardware, roms)
        return model

    @property
    def tasks(self) -> list[str]:
        return self.trained.model.games

    def env_config(self, game: str, rules: EnvConfig) -> EasyDict:
        legal, rom = self.trained.model.legal_actions[game], self.trained.roms.get(game)
        AtariGame(game, rules, rom)  # DI-engine would bury a missing ROM's message.
        return atari_env_config(game, rules, recorded_on=rom, legal_actions=legal)

    def _init_learn(self) -> None:
        self._updater = Updater(self.trained.model, self.trained.config, self.trained.hardware)

    def _forward_learn(self, data: Windows | list[Windows]) -> dict[str, float]:
        windows = data if isinstance(data, Windows) else Windows.join(data)
        return self._updater.update(
            with_imagined_rows(windows, self.trained, self._updater.updates)
        )

    def _monitor_vars_learn(self) -> list[str]:
        return ["total", "token", "reward", "end", "td", "cql", "q_value", "gradient_norm"]

    def _state_dict_learn(self) -> dict[str, Any]:
        return {**self._updater.state_dict(), "tokenizer": self.trained.tokenizer.fingerprint()}

    def _load_state_dict_learn(self, state_dict: dict[str, Any]) -> None:
        if state_dict["tokenizer"] != self.trained.tokenizer.fingerprint():
            raise MhwaError("the checkpoint has another tokenizer")
        self._updater.load_state_dict(state_dict)

    def _init_eval(self) -> None:
        self._eval_model = self.trained.model
        self.play(self._first_game())

    def play(self, game: str, epsilon: float = 0.0, seeds: Sequence[int] = ()) -> None:
        """Choose the game that evaluation plays, and each environment's seed for random actions."""
        self._agent = Agent(self.trained, game)
        self._agent.explore(epsilon, seeds)

    def _reset_eval(self, data_id: list[int] | None = None, **_: Any) -> None:
        self._agent.reset(data_id)

    def _init_collect(self) -> None:
        self._collect_model = self.trained.model
        self.explore(self._first_game(), ())

    def explore(self, game: str, seeds: Sequence[int]) -> None:
        """Choose the game that is collected, and each environment's seed for random actions."""
        config = self.trained.config
        searching = replace(config, eval=replace(config.eval, planner=config.online.planner))
        self._collector = Agent(replace(self.trained, config=searching), game)
        self._collector.explore(config.online.epsilon, seeds)

    def _reset_collect(self, data_id: list[int] | None = None, **_: Any) -> None:
        self._collector.reset(data_id)

    def pack(self, segment: Any, timed_out: bool) -> bytes:
        """A segment's last frame is the one after the last action, which datasets do not hold."""
        frames, rewards = segment.obs_segment[:-1, 0], segment.reward_segment[:, 0]
        return Episode(frames, segment.action_segment, rewards, not timed_out).to_bytes()

    def _first_game(self) -> str:
        return str(self._cfg.get("game") or self.tasks[0])

    def _decide(
        self, observations: Tensor, masks: Any, envs: list[int], collect: bool
    ) -> Decisions:
        # Evaluators cast frames (N, 1, 84, 84) to floats and leave their values as they are.
        frames = observations[:, 0].to(torch.uint8).cpu().numpy()
        actions = (self._collector if collect else self._agent).act(frames, envs).tolist()
        return {env: {"action": a, **_NO_SEARCH} for env, a in zip(envs, actions, strict=True)}


POLICY_REGISTRY.register("mhwa", MhwaPolicy)
POLICY_REGISTRY.register("mhwa_command", MhwaPolicy)  # The name that DI-engine's entries ask for.
