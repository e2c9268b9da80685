"""The dropless mixture of experts: a router, and experts that see only their own tokens."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lzero_mhwa.config import BackboneConfig
from lzero_mhwa.model.linear import linear
from lzero_mhwa.model.replaying import MOST_ROWS

_ALIGNMENT = 8  # A grouped product needs rows of whole 16 bytes.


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
        chosen, weights = (part.reshape(len(tokens), -1) for part in routing[1:])  # (N, K)
        few = x.is_cuda and len(tokens) <= MOST_ROWS and not self.training
        return (self.mix_all if few else self.mix_chosen)(tokens, chosen, weights).view(x.shape)

    def mix_all(self, tokens: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        """Every expert on every token. For a GPU's few rows, since no shape depends on the data."""
        outputs = F.gelu(tokens @ self.up.mT) @ self.down.mT  # (E, N, D)
        mixture = weights.new_zeros(len(tokens), len(self.up)).scatter_(1, chosen, weights)
        return (outputs * mixture.T[..., None]).sum(0)

    def mix_chosen(self, tokens: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        choices = chosen.flatten()  # (N K,)
        by_expert = choices.argsort(stable=True)
        rows = by_expert // chosen.shape[1]
        # Where each expert's rows end. `bincount` would wait for the device.
        experts = torch.arange(len(self.up), device=choices.device)
        ends = (choices <= experts[:, None]).sum(1, dtype=torch.int32)
        if self._can_group(tokens):
            outputs = self._grouped(tokens, rows, ends)
        elif torch.compiler.is_compiling():  # The loop's shapes depend on the data.
            outputs = torch.compiler.disable(self._in_turn)(tokens, rows, ends)
        else:
            outputs = self._in_turn(tokens, rows, ends)
        outputs = outputs * weights.flatten().index_select(0, by_expert)[:, None]
        return outputs.new_zeros(tokens.shape).index_add_(0, rows, outputs)

    def _can_group(self, tokens: Tensor) -> bool:
        aligned = all(size % _ALIGNMENT == 0 for size in self.up.shape[1:])
        # The compiler knows the grouped product in bf16 only.
        traceable = not torch.compiler.is_compiling() or _product_dtype(tokens) == torch.bfloat16
        return self.training and aligned and traceable

    def _grouped(self, tokens: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
        """One call for all experts. In bf16 on an H100 or a B200, it never waits for the host."""
        dtype = _product_dtype(tokens)  # Autocast does not know this product.
        inputs = tokens.to(dtype).index_select(0, rows)
        hidden = F.gelu(F.grouped_mm(inputs, self.up.to(dtype).mT, offs=ends))
        return F.grouped_mm(hidden, self.down.to(dtype).mT, offs=ends)

    def _in_turn(self, tokens: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
        groups = tokens.index_select(0, rows).tensor_split(ends[:-1].tolist())
        return torch.cat(
            [
                linear(F.gelu(linear(group, up)), down)
                for group, up, down in zip(groups, self.up, self.down, strict=True)
                if len(group)
            ]
        )


def _product_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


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
