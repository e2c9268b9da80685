"""Dropout that costs a CPU next to nothing.

torch draws one double for each element, on one thread, and its attention with dropout works on the
whole square of scores. On a GPU, and under `torch.compile`, its own kernels are the fast ones.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 2**16  # The rate is rounded to a multiple of one over this.
_QUERIES_PER_BLOCK = 64


def _by_torch(x: Tensor) -> bool:
    return not x.is_cpu or torch.compiler.is_compiling()


def keep_mask(like: Tensor, rate: float) -> tuple[Tensor, float]:
    """Ones and zeros drawn from torch's seed, and the factor that keeps the mean."""
    dropped = round(rate * _LEVELS)
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-like.numel() // 4))
    kept = words.view(np.uint16)[: like.numel()] >= dropped
    mask = torch.from_numpy(kept.view(np.uint8)).view(like.shape).to(like.dtype)
    return mask, _LEVELS / (_LEVELS - dropped)


def dropout(x: Tensor, rate: float, add_to: Tensor | None = None) -> Tensor:
    if not rate or _by_torch(x):
        x = F.dropout(x, rate) if rate else x
        return x if add_to is None else add_to + x
    mask, scale = keep_mask(x, rate)
    return x * mask.mul_(scale) if add_to is None else add_to.addcmul(x, mask, value=scale)


def attend(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, rate: float
) -> Tensor:
    """Attention on (B, H, L, D / H), causal unless `visible` (B, 1, L, S) says otherwise."""
    if not rate or visible is not None or _by_torch(query):
        return F.scaled_dot_product_attention(query, key, value, visible, rate, visible is None)
    shape, length = query.shape, query.shape[2]
    query, key, value = (part.flatten(0, 1) for part in (query, key, value))
    future = query.new_full((length, length), -torch.inf).triu_(1)
    mixed, stop = [], 0
    # A block of queries needs only the keys up to its end, and its scores stay in the cache.
    for block in query.tensor_split(-(-length // _QUERIES_PER_BLOCK), 1):
        start, stop = stop, stop + block.shape[1]
        scores = future[start:stop, :stop].baddbmm(block, key[:, :stop].mT, alpha=shape[3] ** -0.5)
        mask, scale = keep_mask(scores, rate)
        mixed.append((scores.softmax(-1) * mask) @ value[:, :stop])
    return torch.cat(mixed, 1).mul_(scale).view(shape)
