"""Causal self-attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lzero_mhwa.model.dropout import attend
from lzero_mhwa.model.linear import Linear


def take_positions(sequence: Tensor, positions: Tensor) -> Tensor:
    """Pick rows (B, R) from each sequence (B, L, D), giving (B, R, D)."""
    batch, length, width = sequence.shape
    rows = positions + length * torch.arange(batch, device=positions.device)[:, None]
    # Unlike that of plain indexing, this backward pass is reproducible on CPU.
    return sequence.reshape(-1, width).index_select(0, rows.flatten()).view(batch, -1, width)


class Memory(NamedTuple):
    """One layer's cached keys and values. The last L slots are for the L new positions."""

    keys: Tensor  # (B, H, S, D / H)
    values: Tensor
    visible: Tensor  # (B, L, S) bool: the slots that each new position attends to


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.output = Linear(width, width)

    def forward(self, x: Tensor, read: Tensor | None, memory: Memory | None) -> Tensor:
        """Attend over x (B, L, D), at every position or only at `read` (B, R)."""
        key, value = (self._split_heads(part) for part in self.key_value(x).chunk(2, -1))
        visible = None
        if memory is not None:
            memory.keys[:, :, -x.shape[1] :] = key
            memory.values[:, :, -x.shape[1] :] = value
            key, value, visible = memory
            visible = visible if read is None else take_positions(visible, read)
        elif read is not None:
            visible = torch.arange(x.shape[1], device=x.device) <= read[..., None]
        if read is not None:
            x = take_positions(x, read)
        query, visible = (
            self._split_heads(self.query(x)),
            None if visible is None else visible[:, None],
        )
        mixed = attend(query, key, value, visible, self.dropout * self.training)
        result: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return result

    def weights(self, x: Tensor) -> Tensor:
        """What each position of x (B, L, D) attends to, as (B, H, L, L). For people to look at."""
        query, key = (
            self._split_heads(self.query(x)),
            self._split_heads(self.key_value(x).chunk(2, -1)[0]),
        )
        scores: Tensor = query @ key.mT / query.shape[-1] ** 0.5
        return scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf).softmax(-1)

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)  # (B, H, L, D / H)
