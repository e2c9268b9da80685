"""The recent frames and actions of a batch of episodes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lzero_mhwa.constants import FRAME_TOKENS


class History(NamedTuple):
    """Each row holds `frames` steps from its start, oldest first; the rest is padding.

    Attention is causal, so padding on the right changes nothing, and episodes of different ages
    share a batch. The last step's action is not chosen yet.
    """

    tokens: Tensor  # (N, capacity, 36)
    actions: Tensor  # (N, capacity)
    frames: Tensor  # (N,)
    games: Tensor  # (N,)

    @classmethod
    def empty(cls, games: Tensor, capacity: int) -> "History":
        tokens = games.new_zeros(len(games), capacity, FRAME_TOKENS)
        return cls(tokens, games.new_zeros(len(games), capacity), torch.zeros_like(games), games)

    def rows(self, index: Tensor) -> "History":
        return History(*(tensor.index_select(0, index) for tensor in self))

    def latest(self, count: int) -> "History":
        """Keep at most `count` frames in each row, moved to its start."""
        capacity = self.actions.shape[1]
        dropped = (self.frames - count).clamp(min=0)
        source = (torch.arange(capacity, device=dropped.device) + dropped[:, None]) % capacity
        tokens = self.tokens.take_along_dim(source[..., None], 1)
        return History(tokens, self.actions.gather(1, source), self.frames - dropped, self.games)

    def with_capacity(self, capacity: int) -> "History":
        """Add padding, or cut it off."""
        extra = capacity - self.actions.shape[1]
        tokens, actions = F.pad(self.tokens, (0, 0, 0, extra)), F.pad(self.actions, (0, extra))
        return self._replace(tokens=tokens, actions=actions)

    def last_frame(self) -> Tensor:
        return self.tokens.take_along_dim(self.frames[:, None, None] - 1, 1)[:, 0]

    def with_action(self, actions: Tensor) -> "History":
        """Choose the last step's action."""
        chosen = self.actions.scatter(1, self.frames[:, None] - 1, actions[:, None])
        return self._replace(actions=chosen)

    def with_frame(self, tokens: Tensor) -> "History":
        """Append a frame (N, 36) to rows that have room for it."""
        place = self.frames[:, None, None].expand(-1, 1, FRAME_TOKENS)
        appended = self.tokens.scatter(1, place, tokens[:, None])
        return self._replace(tokens=appended, frames=self.frames + 1)
