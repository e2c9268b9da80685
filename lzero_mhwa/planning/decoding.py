"""Draft-and-verify decoding of one frame.

A pass runs several positions of a draft at once and replaces each token by its prediction. Tokens
up to the first one that changed had a correct prefix, so they are final, and the rest are a better
draft. Whatever the widths of the passes, the result is that of decoding one by one.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lzero_mhwa.constants import FRAME_TOKENS, STEP_TOKENS
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.planning.history import History

# What may be lost on bad drafts, as a share of the cost of decoding one by one.
_STAKE = 0.1
# What any wider pass adds: it always runs the Manager, and it wakes more experts.
_WIDENING = 0.5
# A CPU does about this many FLOPs while Python launches one pass, and while it reads one number.
_LAUNCH_FLOPS = 6e7
_READ_FLOPS = 40
_GPU_SPEED = 200
_UNCHANGED = -1


class Drafts:
    """Guesses a frame as its parent, with the changes last imagined at that depth of its tree.

    Most of what moves does so whatever the action is. Parents are E K rows, each tree's together,
    and the length of a history stands for its depth.
    """

    def __init__(self, roots: History) -> None:
        trees, capacity = roots.actions.shape
        self._trees = torch.arange(trees, device=roots.frames.device)
        self._changes = roots.tokens.new_full((trees, capacity + 1, FRAME_TOKENS), _UNCHANGED)

    def after(self, parents: History) -> Tensor:
        depths = parents.frames.view(len(self._trees), -1)
        changes = self._changes[self._trees[:, None], depths].flatten(0, 1)
        return changes.where(changes != _UNCHANGED, parents.last_frame())

    def learn(self, parents: History, frames: Tensor) -> None:
        """Remember what became of each tree's first row. `frames` is (E K, 36)."""
        first = slice(None, None, len(frames) // len(self._trees))
        changes = frames.where(frames != parents.last_frame(), _UNCHANGED)
        self._changes[self._trees, parents.frames[first]] = changes[first]


class PassCosts:
    """A rough model of a pass's time. It steers the widths of passes, and never the tokens."""

    def __init__(self, model: Mhwa) -> None:
        config = model.config
        weights = sum(
            p.numel() for part in (model.backbone, model.token_head) for p in part.parameters()
        )
        self._token = 2 * weights
        self._fixed = (
            _LAUNCH_FLOPS * (_GPU_SPEED if model.legal.is_cuda else 1) + _READ_FLOPS * weights
        )
        self._slot = _READ_FLOPS * 2 * config.width * config.worker_layers

    def position_cost(self, rows: int, slots: int) -> float:
        """What a further position adds to a pass, as a share of a pass over one position."""
        return rows * self._token / (rows * self._token + self._fixed + slots * self._slot)


def decode_frame(
    draft: Tensor, predict: Callable[[Tensor, int, int], Tensor], position_cost: float
) -> Tensor:
    """Turn a draft (N, 36) into the final tokens.

    Position 0 is the action and position j holds token j - 1. `predict(tokens, start, stop)` runs
    those positions and returns the tokens that they predict (position 36 predicts none).

    Passes are widened only with the stake and with what earlier passes saved, which bounds the
    loss when drafts are wrong. With an infinite `position_cost`, decoding is one by one.
    """
    tokens = draft.clone()
    credit = _STAKE * STEP_TOKENS
    start = 0
    while start < STEP_TOKENS:
        # Half of the credit stays, so that one early mistake does not end all drafting.
        affordable = int(max(credit - _WIDENING, 0) / 2 / position_cost)
        extra = min(affordable, STEP_TOKENS - start - 1)
        stop = start + 1 + extra
        predicted = predict(tokens, start, stop)
        drafted = tokens[:, start : min(stop, FRAME_TOKENS)]
        final = stop
        if extra:
            wrong = (predicted != drafted).any(0).tolist()
            final = start + wrong.index(True) + 1 if any(wrong) else stop
            credit += final - start - 1 - _WIDENING - extra * position_cost
        drafted.copy_(predicted)
        start = final
    return tokens
