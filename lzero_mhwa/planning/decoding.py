"""Draft-and-verify decoding of one frame.

A pass runs several positions of a draft at once and replaces each token by its prediction. Tokens
up to the first one that changed had a correct prefix, so they are final, and the rest are a better
draft. Whatever the widths of the passes, the result is that of decoding one by one.
"""

from collections.abc import Callable

from torch import Tensor

from lzero_mhwa.constants import FRAME_TOKENS, STEP_TOKENS

# What may be lost on bad drafts, as a share of the cost of decoding one by one.
_STAKE = 0.08


def decode_frame(
    draft: Tensor, predict: Callable[[Tensor, int, int], Tensor], position_cost: float
) -> Tensor:
    """Turn a draft (N, 36) into the final tokens.

    Position 0 is the action and position j holds token j - 1. `predict(tokens, start, stop)` runs
    those positions and returns the tokens that they predict (position 36 predicts none).

    `position_cost` is what a further position adds to a pass, as a share of a pass over one;
    with infinity, decoding is one by one. Passes are widened only with the stake and with what
    earlier passes saved, which bounds the loss when drafts are wrong.
    """
    tokens = draft.clone()
    credit = _STAKE * STEP_TOKENS
    start = 0
    while start < STEP_TOKENS:
        # Half of the credit stays, so that one early mistake does not end all drafting.
        extra = min(int(credit / 2 / position_cost), STEP_TOKENS - start - 1)
        stop = start + 1 + extra
        predicted = predict(tokens, start, stop)
        drafted = tokens[:, start : min(stop, FRAME_TOKENS)]
        final = stop
        if extra:
            wrong = (predicted != drafted).any(0).tolist()
            final = start + wrong.index(True) + 1 if any(wrong) else stop
            credit += final - start - 1 - extra * position_cost
        drafted.copy_(predicted)
        start = final
    return tokens
