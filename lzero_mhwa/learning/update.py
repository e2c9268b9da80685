"""The one update step, which every pipeline calls."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lzero_mhwa.config import Config, TrainConfig
from lzero_mhwa.constants import ACTION_COUNT
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.losses import (
    BatchPart,
    compute_losses,
    count_choices,
    sampling_noise,
    total_loss,
)
from lzero_mhwa.learning.muon import Muon
from lzero_mhwa.model.backbone import Backbone
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.ranks import Ranks
from lzero_mhwa.seeding import derive_seed


class NonFiniteLossError(MhwaError):
    """Raised before the step is applied, so the weights are those of the previous one."""


def learning_rate_scale(update: int, config: TrainConfig) -> float:
    warm_up = (update + 1) / max(config.warmup_updates, 1)
    decay = (config.updates - update) / max(config.decay_share * config.updates, 1)
    return max(0.0, min(1.0, warm_up, decay))


def _build_optimizers(
    model: nn.Module, config: TrainConfig, class_counts: set[int]
) -> list[torch.optim.Optimizer]:
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    matrices = [p for p in trainable if p.ndim > 1 and p not in tables]
    undecayed = [p for p in trainable if p.ndim == 1 or p in tables]
    optimizers: list[torch.optim.Optimizer] = []
    if config.muon_learning_rate:
        # Gates, and layers that end in classes, have rows of very unequal importance.
        hidden = [p for p in matrices if min(p.shape[-2:]) >= 16 and len(p) not in class_counts]
        matrices = [p for p in matrices if p not in set(hidden)]
        if hidden:
            optimizers.append(Muon(hidden, config.muon_learning_rate, config.weight_decay))
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": config.weight_decay},
        {"params": undecayed, "weight_decay": 0.0},
    ]
    return [torch.optim.AdamW(groups, config.learning_rate, fused=True), *optimizers]


class BaseUpdater(ABC):
    """Owns the optimizers. An update depends only on its state, its batch and its number.

    A batch has `games` (B,), `rows` and `to`, as `Windows` does.
    """

    def __init__(
        self, model: nn.Module, config: Config, hardware: Hardware, class_counts: set[int]
    ) -> None:
        self.model = model
        self.updates = 0
        self._config = config
        self._hardware = hardware
        self._ranks = Ranks.current()
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._optimizers = _build_optimizers(model, config.train, class_counts)
        self._peak_rates = [optimizer.defaults["lr"] for optimizer in self._optimizers]
        for module in model.modules() if config.compile else ():
            if isinstance(module, Backbone):
                module.compile_training()

    @abstractmethod
    def _losses(self, windows: Any, part: BatchPart) -> dict[str, Tensor]:
        """Each term by name, and their weighted `total`."""

    @abstractmethod
    def _batch_counts(
        self, windows: Any, noise: Tensor, later_passes: list[slice]
    ) -> Callable[[Tensor], Tensor] | None:
        """A map from the first pass's expert counts to the batch's; None if passes stand alone."""

    @abstractmethod
    def _update_target(self) -> None: ...

    def update(self, windows: Any) -> dict[str, float]:
        """Take one optimizer step, and return its losses and expert loads by name.

        With several ranks, each is given the whole batch and works on its own rows.
        """
        train = self._config.train
        try:
            measured = self._accumulate_gradients(windows.to(self._hardware.device))
        except torch.OutOfMemoryError as error:
            raise MhwaError(
                f"{train.micro_batch_size} sequences at once do not fit in the device's memory; "
                "lower train.micro_batch_size and rerun"
            ) from error
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        norm = _total_norm(gradients)
        metrics = _to_floats({**measured, "gradient_norm": norm / self._ranks.size}, self._ranks)
        if not math.isfinite(metrics["total"] + metrics["gradient_norm"]):
            raise NonFiniteLossError(
                f"the loss or its gradient is not finite at update {self.updates + 1}; "
                "the last good checkpoint is kept; try a lower learning rate in a new run folder"
            )
        if metrics["gradient_norm"] > train.max_gradient_norm:
            torch._foreach_mul_(gradients, train.max_gradient_norm / norm)
        scale = learning_rate_scale(self.updates, train)
        for optimizer, peak_rate in zip(self._optimizers, self._peak_rates, strict=True):
            for group in optimizer.param_groups:
                group["lr"] = peak_rate * scale
            optimizer.step()
        self.updates += 1
        self._update_target()
        return metrics

    def _accumulate_gradients(self, windows: Any) -> dict[str, Tensor]:
        """Run this rank's rows in micro-batches. Gradients and figures are the whole batch's."""
        config, total = self._config, len(windows.games)
        if not self.model.training:
            self.model.train()
        for parameter in self._parameters:
            parameter.grad = None
        self._seed("noise")
        noise = sampling_noise(total, config.model.context_frames, windows.games.device)
        own, size = self._ranks.rows(total), config.train.micro_batch_size
        passes = [slice(row, min(row + size, own.stop)) for row in range(own.start, own.stop, size)]
        pool = self._batch_counts(windows, noise, passes[1:])
        measured: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        for rows in passes:
            share = (rows.stop - rows.start) / total
            part = BatchPart(share, pool, noise[rows]) if pool else BatchPart(noise=noise[rows])
            self._seed(rows.start)
            with self._hardware.autocast():
                losses = self._losses(windows.rows(rows), part)
            torch.autograd.backward(losses["total"] * share)
            for name, value in losses.items():
                measured[name] = measured[name] + value.detach() * share
        self._ranks.sum_gradients(self._parameters)
        return measured

    def _seed(self, purpose: str | int) -> None:
        # torch.manual_seed would also queue a seed for every kind of accelerator, which is slow.
        seed = derive_seed(self._config.seed, "update", self.updates, purpose)
        torch.default_generator.manual_seed(seed)
        if self._hardware.device.type == "cuda":
            torch.cuda.manual_seed(seed)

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


class Updater(BaseUpdater):
    """MHWA's objective."""

    def __init__(self, model: Mhwa, config: Config, hardware: Hardware) -> None:
        super().__init__(
            model, config, hardware, {ACTION_COUNT * model.config.atoms, model.vocabulary}
        )
        self._model = model

    def _losses(self, windows: Windows, part: BatchPart) -> dict[str, Tensor]:
        config = self._config.loss
        losses = compute_losses(self._model, windows, config, part)
        return {
            **losses,
            "total": total_loss(losses, config, self.updates < config.world_only_updates),
        }

    def _update_target(self) -> None:
        if self.updates % self._config.train.target_update_every == 0:
            self._model.target_critic.load_state_dict(self._model.critic.state_dict())

    def _batch_counts(
        self, windows: Windows, noise: Tensor, later_passes: list[slice]
    ) -> Callable[[Tensor], Tensor] | None:
        """The balance loss is not a sum over windows, so the later passes are counted first."""
        loss, model = self._config.loss, self._config.model
        accumulates = len(windows.games) > self._config.train.micro_batch_size
        wanted = loss.balance_weight and (loss.whole_batch_balance or not accumulates)
        if not (wanted and model.experts and model.routed):
            return None
        others: list[Tensor] = []
        pooled: list[Tensor] = []
        for rows in later_passes:
            self._seed(rows.start)  # The same dropout as the real pass will have.
            with self._hardware.autocast():
                others.append(count_choices(self._model, windows.rows(rows), loss, noise[rows]))

        def pool(counts: Tensor) -> Tensor:
            if not pooled:
                pooled.append(self._ranks.sum(sum(others, counts)))
            return pooled[0]

        return pool


def _total_norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return nn.utils.get_total_norm(gradients)
    # torch's norm uses one thread, and the BLAS all of them.
    return torch.stack([flat @ flat for flat in map(torch.flatten, gradients)]).sum().sqrt()


def _to_floats(measured: dict[str, Tensor], ranks: Ranks) -> dict[str, float]:
    """Sum over ranks and flatten to named floats, with a single wait for the device."""
    load = measured.pop("expert_load", None)
    names, values = list(measured), torch.stack(list(measured.values()))
    if load is not None:
        layers, experts = load.shape
        names += [f"expert_load/{i}.{j}" for i in range(layers) for j in range(experts)]
        values = torch.cat([values, load.flatten()])
    return dict(zip(names, ranks.sum(values).tolist(), strict=True))
