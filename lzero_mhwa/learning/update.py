"""The one update step, which every pipeline calls."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from lzero_mhwa.config import Config, TrainConfig
from lzero_mhwa.constants import ACTION_COUNT
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.losses import compute_losses, total_loss
from lzero_mhwa.learning.muon import Muon
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.seeding import derive_seed


class NonFiniteLossError(MhwaError):
    """Raised before the step is applied, so the weights are those of the previous one."""


def learning_rate_scale(update: int, config: TrainConfig) -> float:
    warm_up = (update + 1) / max(config.warmup_updates, 1)
    decay = (config.updates - update) / max(config.decay_share * config.updates, 1)
    return max(0.0, min(1.0, warm_up, decay))


def _build_optimizers(model: Mhwa, config: TrainConfig) -> list[torch.optim.Optimizer]:
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    matrices = [p for p in trainable if p.ndim > 1 and p not in tables]
    undecayed = [p for p in trainable if p.ndim == 1 or p in tables]
    optimizers: list[torch.optim.Optimizer] = []
    if config.muon_learning_rate:
        # Gates, and layers that end in classes, have rows of very unequal importance.
        outputs = {ACTION_COUNT * model.config.atoms, model.vocabulary}
        hidden = [p for p in matrices if min(p.shape[-2:]) >= 16 and len(p) not in outputs]
        matrices = [p for p in matrices if p not in set(hidden)]
        optimizers.append(Muon(hidden, config.muon_learning_rate, config.weight_decay))
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": config.weight_decay},
        {"params": undecayed, "weight_decay": 0.0},
    ]
    return [torch.optim.AdamW(groups, config.learning_rate, fused=True), *optimizers]


class Updater:
    """Owns the optimizers. An update depends only on its state, its batch and its number."""

    def __init__(self, model: Mhwa, config: Config, hardware: Hardware) -> None:
        self.model = model
        self.updates = 0
        self._config = config
        self._hardware = hardware
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._optimizers = _build_optimizers(model, config.train)
        self._peak_rates = [optimizer.defaults["lr"] for optimizer in self._optimizers]

    def update(self, windows: Windows) -> dict[str, float]:
        """Take one optimizer step, and return its losses and expert loads by name."""
        train = self._config.train
        measured = self._accumulate_gradients(windows.to(self._hardware.device))
        measured["gradient_norm"] = nn.utils.clip_grad_norm_(
            self._parameters, train.max_gradient_norm, foreach=True
        )
        metrics = _to_floats(measured)
        if not math.isfinite(metrics["total"] + metrics["gradient_norm"]):
            raise NonFiniteLossError(
                f"the loss or its gradient is not finite at update {self.updates + 1}; "
                "the last good checkpoint is kept; try a lower learning rate in a new run folder"
            )
        scale = learning_rate_scale(self.updates, train)
        for optimizer, peak_rate in zip(self._optimizers, self._peak_rates, strict=True):
            for group in optimizer.param_groups:
                group["lr"] = peak_rate * scale
            optimizer.step()
        self.updates += 1
        if self.updates % train.target_update_every == 0:
            self.model.target_critic.load_state_dict(self.model.critic.state_dict())
        return metrics

    def _accumulate_gradients(self, windows: Windows) -> dict[str, Tensor]:
        config = self._config
        # torch.manual_seed would also queue a seed for every kind of accelerator, which is slow.
        seed = derive_seed(config.seed, "update", self.updates)
        torch.default_generator.manual_seed(seed)
        if self._hardware.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if not self.model.training:
            self.model.train()
        for parameter in self._parameters:
            parameter.grad = None
        world_only = self.updates < config.loss.world_only_updates
        measured: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        for part in windows.split(config.train.micro_batch_size):
            share = len(part.games) / len(windows.games)
            with self._hardware.autocast():
                losses = compute_losses(self.model, part, config.loss)
            losses["total"] = total_loss(losses, config.loss, world_only)
            torch.autograd.backward(losses["total"] * share)
            for name, value in losses.items():
                measured[name] = measured[name] + value.detach() * share
        return measured

    def state_dict(self) -> dict[str, Any]:
        return {
            "updates": self.updates,
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.model.load_state_dict(state["model"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)


def _to_floats(measured: dict[str, Tensor]) -> dict[str, float]:
    """Flatten to named floats, with a single wait for the device."""
    load = measured.pop("expert_load", None)
    names, values = list(measured), torch.stack(list(measured.values()))
    if load is not None:
        layers, experts = load.shape
        names += [f"expert_load/{i}.{j}" for i in range(layers) for j in range(experts)]
        values = torch.cat([values, load.flatten()])
    return dict(zip(names, values.tolist(), strict=True))
