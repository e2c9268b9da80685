"""Drives JOWA's own classes from a checkout that the user supplies. None of its code is here."""

import itertools
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
import yaml
from numpy.typing import NDArray

from lzero_mhwa.data.windows import Windows
from lzero_mhwa.errors import MhwaError

# What JOWA imports for its command line, its emulator and its perceptual loss. None is timed.
_UNUSED = ("hydra", "torchvision", "gym", "models.tokenizer.lpips")
_PLANNERS = {"greedy": False, "beam": "beam_search", "mcts": "MCTS"}


class JowaPeer:
    """JOWA with random weights, built from the checkout's own settings."""

    def __init__(self, checkout: Path, device: torch.device, size: str = "150M") -> None:
        if not (checkout / "src" / "agent.py").is_file():
            raise MhwaError(f"{checkout} is not a JOWA checkout: it has no src/agent.py")
        warnings.simplefilter("ignore")
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(checkout / "src"))
        # Its `envs` package would import its emulator; only the world model's wrapper is needed.
        sys.modules["envs"] = ModuleType("envs")
        sys.modules["envs"].__path__ = [str(checkout / "src" / "envs")]
        real = {name: sys.modules.pop(name) for name in _UNUSED if name in sys.modules}
        sys.modules.update({name: MagicMock() for name in _UNUSED})
        models, parts = import_module("models"), import_module("models.tokenizer")
        model_class = import_module("models.jowa_model").JOWAModel
        self._agent_class = import_module("agent").Agent
        self._game = import_module("action_tokenizer").GAME_NAMES.index("Boxing")
        for name in _UNUSED:
            del sys.modules[name]
        sys.modules.update(real)

        def settings(name: str, *keys: str) -> dict[str, Any]:
            values = yaml.safe_load((checkout / "config" / f"{name}.yaml").read_bytes())
            for key in keys:
                values = values[key]
            return {key: value for key, value in values.items() if key != "_target_"}

        layers = parts.EncoderDecoderConfig(**settings("tokenizer/default", "encoder", "config"))
        self.tokenizer = parts.Tokenizer(2048, 512, parts.Encoder(layers), parts.Decoder(layers))
        self._model = model_class(
            2048,
            18,
            models.TransformerConfig(**settings(f"transformer/JOWA_{size}")),
            SimpleNamespace(**settings(f"critic_head/JOWA_{size}")),
            SimpleNamespace(**settings(f"train_{size}", "training", "action")),
            device,
        ).to(device)
        self._device = device

    def trainer(self, windows: Windows) -> Callable[[], object]:
        model = self._model
        batch = {
            "observations": windows.tokens,
            "actions": windows.actions,
            "rewards": windows.rewards,
            "ends": windows.terminal.long(),
            "mask_padding": windows.valid,
            "envs": windows.games + self._game,
        }
        batch = {name: tensor.to(self._device) for name, tensor in batch.items()}
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)

        def update() -> None:
            model.train()
            losses, _ = model.compute_loss(batch, self.tokenizer, train_critic=True)
            optimizer.zero_grad()
            losses.loss_total.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

        return update

    def player(self, planner: str, depth: int, frames: NDArray[np.uint8]) -> Callable[[], object]:
        """One decision from a new frame, with a full history. `frames` is (8, 1, 84, 84)."""
        options = {"device": self._device, "horizon": depth, "num_simulations": 20}
        agent = self._agent_class(self.tokenizer, self._model, self._game, **options)
        agent.to(self._device).eval()

        def decide(frame: NDArray[np.uint8]) -> None:
            action = agent.act(torch.from_numpy(frame[None]).to(self._device) / 255)
            agent.update_memory(action.view(1, 1))

        stream = itertools.cycle(frames)
        for _ in frames:
            decide(next(stream))
        agent.should_plan = _PLANNERS[planner]
        return lambda: decide(next(stream))
