"""The last layer of a head over the vocabulary, fused with its loss."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lzero_mhwa.model.linear import linear


class Readout(NamedTuple):
    """The logits `features @ weight.T + bias`, not yet computed. They take the features' dtype."""

    features: Tensor  # (..., D)
    weight: Tensor  # (V, D)
    bias: Tensor

    @classmethod
    def of(cls, head: nn.Sequential, x: Tensor) -> "Readout":
        *hidden, last = head
        for layer in hidden:
            x = layer(x)
        assert isinstance(last, nn.Linear)
        return cls(x, last.weight, last.bias)

    def logits(self) -> Tensor:
        features, dtype = self.features, self.features.dtype
        with torch.autocast(features.device.type, enabled=False):
            return linear(features, self.weight.to(dtype), self.bias.to(dtype))

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Each place's loss, in float32 and in the shape of `targets`."""
        flat = self.features.flatten(0, -2), self.weight, self.bias, targets.reshape(-1, 1)
        each: Tensor = _CrossEntropy.apply(*flat)  # type: ignore[no-untyped-call]
        return each.view(targets.shape)


class _CrossEntropy(torch.autograd.Function):
    """Keeps one (N, V) table where autograd would make four, and never passes over it again."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Any:
        logits = Readout(features, weight, bias).logits()
        table = logits.softmax(1, torch.float32)
        # The target's probability may round to zero, and the largest one cannot.
        losses = logits.amax(1) - table.amax(1).log() - logits.gather(1, targets)[:, 0]
        table.scatter_(1, targets, table.gather(1, targets) - 1)  # The gradient at the logits.
        ctx.save_for_backward(features, weight, table.to(features.dtype))
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        features, weight, table = ctx.saved_tensors
        scale = upstream.to(table.dtype)[:, None]
        of_weight = table.T @ (features * scale) if ctx.needs_input_grad[1] else None
        return (table @ weight.to(table.dtype)) * scale, of_weight, (scale.T @ table)[0], None
