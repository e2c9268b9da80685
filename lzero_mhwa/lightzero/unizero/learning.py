"""UniZero's objective, with the Manager's and the balance loss, under the shared update step."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lzero_mhwa.learning.losses import BatchPart, balance_loss
from lzero_mhwa.learning.update import BaseUpdater
from lzero_mhwa.lightzero.unizero.model import LatentNetwork
from lzero_mhwa.lightzero.unizero.replay import LatentWindows
from lzero_mhwa.lightzero.unizero.trained import LatentTrained
from lzero_mhwa.lightzero.upstream_lightzero import scaling_transform
from lzero_mhwa.lightzero.versions import scalar_support


def value_targets(
    windows: LatentWindows, values: Tensor, first: int, steps: int, discount: float
) -> tuple[Tensor, Tensor]:
    """n-step returns (B, S) and where they are known, given values (B, S) from step `first` on.

    A termination is worth nothing, and a time-out is worth its last observation's value.
    """
    count, ends = values.shape[1], windows.ends[:, None]
    start = torch.arange(count, device=values.device)
    rewards = F.pad(windows.rewards, (0, steps)).unfold(1, steps, 1)[:, :count]
    earned = rewards @ discount ** torch.arange(steps, device=values.device)
    stop = torch.minimum(start + steps, ends)
    over = windows.terminated[:, None] & (stop == ends)
    later = values.gather(1, (stop - first).clamp(0, count - 1))
    known = over | ((start < ends) & (first <= stop) & (stop < first + count))
    return earned + ~over * discount ** (stop - start).clamp(min=0) * later, known


class LatentUpdater(BaseUpdater):
    def __init__(self, trained: LatentTrained) -> None:
        config, self._model = trained.config, trained.model
        bins = 2 * config.unizero.support + 1
        super().__init__(trained.model, config, trained.hardware, {bins})
        target, network = self._model.target, self._model.network
        self._weights: tuple[list[Tensor], list[Tensor]] = (
            [*target.parameters()],
            [*network.parameters()],
        )
        self._statistics = [*target.buffers()], [*network.buffers()]
        self._support, self._inverse = scalar_support(
            config.unizero.support, trained.hardware.device
        )

    @torch.no_grad()
    def _update_target(self) -> None:
        torch._foreach_lerp_(*self._weights, self._config.unizero.target_rate)
        for old, new in zip(*self._statistics, strict=True):
            old.copy_(new)

    def _losses(self, windows: LatentWindows, part: BatchPart) -> dict[str, Tensor]:
        config, network = self._config, self._model.network
        frames, weights = config.model.context_frames, config.unizero
        target_latents, returns, known = self._targets(windows)
        output = network(
            network.encode(windows.observations[:, :frames]), windows.actions[:, :frames]
        )
        at_latents, at_actions = output.hidden[:, 0::2], output.hidden[:, 1::2]
        acted = torch.arange(frames, device=returns.device) < windows.ends[:, None]
        real = acted | windows.terminated[:, None]  # An ended episode stays where it is.

        def predict(name: str, states: Tensor) -> Tensor:
            return _by_task(network, name, states, windows.games).float()

        log_policy = predict("policy", at_latents).log_softmax(-1)
        losses = {
            "latent": _mean(
                self._divergence(predict("latent", at_actions), target_latents[:, 1 : frames + 1]),
                real,
            ),
            "reward": _mean(
                self._scalar_loss(predict("reward", at_actions), windows.rewards[:, :frames]), real
            ),
            "value": _mean(self._scalar_loss(predict("value", at_latents), returns), known),
            "policy": _mean(-(windows.policies[:, :frames] * log_policy).sum(-1), acted),
            "entropy": _mean(-(log_policy.exp() * log_policy).sum(-1), acted),
        }
        total = weights.latent_weight * losses["latent"] + losses["reward"] + losses["policy"]
        total = (
            total
            + weights.value_weight * losses["value"]
            - weights.entropy_weight * losses["entropy"]
        )
        if output.manager_states is not None:
            losses["skip_step"] = self._skip_step_loss(output.manager_states, target_latents, real)
            total = total + config.loss.skip_step_weight * losses["skip_step"]
        if output.routings:
            counted = [real.repeat_interleave(2, 1) | (real.sum() == 0)] * len(output.routings)
            losses["balance"], losses["expert_load"] = balance_loss(output.routings, counted)
            total = total + config.loss.balance_weight * losses["balance"]
        return {**losses, "total": total}

    @torch.no_grad()
    def _targets(self, windows: LatentWindows) -> tuple[Tensor, Tensor, Tensor]:
        config, target = self._config, self._model.target
        frames, steps = config.model.context_frames, config.loss.td_steps
        latents = target.encode(windows.observations)
        # A later window would have forgotten how the episode began.
        first = 0 if config.unizero.whole_episodes else steps
        later = slice(first, first + frames)
        read = 2 * torch.arange(frames, device=latents.device).expand(len(latents), -1)
        states = target(latents[:, later], windows.actions[:, later], read).hidden
        logits = _by_task(target, "value", states, windows.games).float()
        values = self._inverse(logits.flatten(0, 1)).view(len(logits), frames)
        return latents, *value_targets(windows, values, first, steps, config.loss.discount)

    def _divergence(self, logits: Tensor, latents: Tensor) -> Tensor:
        """KL from the target's groups to the predicted ones, averaged over groups."""
        log_predicted = self._model.network.log_sim_norm(logits)
        each = F.kl_div(log_predicted, latents, reduction="none")
        return each.mean(-1) * self._config.unizero.group_size

    def _scalar_loss(self, logits: Tensor, values: Tensor) -> Tensor:
        bins: Tensor = scaling_transform.phi_transform(
            self._support, scaling_transform.scalar_transform(values)
        )
        return -(bins * logits.log_softmax(-1)).sum(-1)

    def _skip_step_loss(self, states: Tensor, latents: Tensor, real: Tensor) -> Tensor:
        """Manager state m predicts the latent at position (m + 1) k, unless that is an action."""
        head, stride = self._model.network.skip_step_head, self._config.model.stride
        assert head is not None
        ahead = stride * torch.arange(1, states.shape[1] + 1, device=states.device)
        steps = (ahead // 2).clamp(max=real.shape[1])
        scored = (ahead == 2 * steps) & real[:, (steps - 1).clamp(min=0)]
        return _mean(self._divergence(head(states), latents[:, steps]), scored)

    def _batch_counts(self, *_: Any) -> Callable[[Tensor], Tensor] | None:
        return None  # An extra pass would move the encoder's batch statistics.


def _by_task(network: LatentNetwork, head: str, states: Tensor, tasks: Tensor) -> Tensor:
    """Send each task's rows, which lie together, through its own head."""
    sizes = tasks.bincount(minlength=len(network.heads)).tolist()
    parts = zip(network.heads, states.split(sizes), strict=True)
    return torch.cat([heads.get_submodule(head)(rows) for heads, rows in parts])


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)
