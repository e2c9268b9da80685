"""The dropless mixture of experts: a router, and experts that see only their own tokens."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lzero_mhwa.config import BackboneConfig
from lzero_mhwa.model.linear import linear


class Routing(NamedTuple):
    logits: Tensor  # (..., E) float32
    chosen: Tensor  # (..., K) expert indices
    weights: Tensor  # (..., K), a softmax over the chosen


class Router(nn.Module):
    """The gate `concat(x, z) W`, with W in two halves so that nothing is concatenated."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.chosen_experts = config.chosen_experts
        self.token_gate = self._half(config) if config.gate_sees_token else None
        self.context_gate = self._half(config) if config.manager_layers else None

    @staticmethod
    def _half(config: BackboneConfig) -> nn.Linear:
        return nn.Linear(config.width, config.experts, bias=False)

    def forward(self, x: Tensor, context: Tensor | None) -> Routing:
        # In bf16, close logits tie and the choice of experts turns to noise.
        with torch.autocast(x.device.type, enabled=False):
            halves = [
                gate(inputs.float())
                for gate, inputs in ((self.token_gate, x), (self.context_gate, context))
                if gate is not None and inputs is not None
            ]
            logits = sum(halves[1:], halves[0])
            best, chosen = logits.topk(self.chosen_experts, dim=-1)
            return Routing(logits, chosen, best.softmax(-1))


class Experts(nn.Module):
    def __init__(self, experts: int, width: int, hidden_width: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.empty(experts, hidden_width, width).normal_(std=0.02))
        self.down = nn.Parameter(torch.empty(experts, width, hidden_width).normal_(std=0.02))

    def forward(self, x: Tensor, routing: Routing) -> Tensor:
        """Mix each token's chosen experts. x is (..., D), and so is the result."""
        tokens = x.reshape(-1, x.shape[-1])  # (N, D)
        choices = routing.chosen.flatten()  # (N * K,)
        by_expert = choices.argsort(stable=True)
        rows = by_expert // routing.chosen.shape[-1]
        counts = choices.bincount(minlength=len(self.up)).tolist()
        groups = tokens.index_select(0, rows).split(counts)
        outputs = torch.cat(
            [
                linear(F.gelu(linear(group, up)), down)
                for group, up, down in zip(groups, self.up, self.down, strict=True)
                if len(group)
            ]
        )
        outputs = outputs * routing.weights.flatten().index_select(0, by_expert)[:, None]
        return outputs.new_zeros(tokens.shape).index_add_(0, rows, outputs).view(x.shape)


def expert_load(routing: Routing, counted: Tensor) -> tuple[Tensor, Tensor]:
    """Each expert's tokens, and its sum of gate probabilities; both (E,), summing to the tokens.

    `counted` has the shape of the tokens and is false at padding.
    """
    weights = counted.flatten()  # (N,)
    logits = routing.logits.flatten(0, -2)  # (N, E)
    chosen = routing.chosen.flatten(0, -2)
    choices = torch.zeros_like(logits).scatter_(1, chosen, 1 / chosen.shape[1])
    # Softmax along a short last axis is slow on CPU, so the experts go first.
    return (choices.T * weights).sum(1), (logits.T.softmax(0) * weights).sum(1)
