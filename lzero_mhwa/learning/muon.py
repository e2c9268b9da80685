"""Muon (Jordan et al., 2024): momentum whose singular values are evened out before each step.

torch's own Muon iterates in bf16, which most CPUs emulate slowly, and refuses stacked experts.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_MOMENTUM = 0.9


def orthogonalize(matrices: list[Tensor]) -> list[Tensor]:
    """Push the singular values of wide matrices, each (N, rows, columns), toward 1.

    The Newton-Schulz rounds run on the Gram matrices, so all with equal rows share one batch and
    the long side is touched only twice.
    """
    a, b, c = _QUINTIC
    gram = torch.cat([matrix @ matrix.mT for matrix in matrices])
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None].clamp(min=1e-30)
    gram = gram / squared_norm
    transform = None
    for round_number in range(_ROUNDS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        transform = factor * squared_norm.rsqrt() if transform is None else factor @ transform
        if round_number < _ROUNDS - 1:
            gram = factor @ gram @ factor
    assert transform is not None
    parts = transform.split([len(matrix) for matrix in matrices])
    return [part @ matrix for part, matrix in zip(parts, matrices, strict=True)]


def _wide(tensor: Tensor) -> Tensor:
    stacked = tensor.view(-1, *tensor.shape[-2:])
    return stacked if stacked.shape[1] <= stacked.shape[2] else stacked.mT


class Muon(torch.optim.Optimizer):
    """Steps are scaled to the size of AdamW's, so learning rates of the two are comparable."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_rows: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                state = self.state[matrix]
                if not state:
                    state["momentum"] = torch.zeros_like(matrix)
                state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
                nesterov = _wide(matrix.grad.lerp(state["momentum"], _MOMENTUM))
                by_rows[nesterov.shape[1]].append((_wide(matrix), nesterov))
            for pairs in by_rows.values():
                directions = orthogonalize([nesterov for _, nesterov in pairs])
                for (matrix, _), direction in zip(pairs, directions, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.add_(direction, alpha=-group["lr"] * 0.2 * matrix.shape[2] ** 0.5)
