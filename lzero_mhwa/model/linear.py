"""A linear map that stays fast on the few rows that decoding gives it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FEW_ROWS = 128
_LARGE_WEIGHT = 2**17


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, about twice as fast on CPU when reading the weight is most of the work.

    There the BLAS repacks a weight on the right before using it once, and leaves threads idle. So
    the weight goes on the left, in one block of rows for each thread.
    """
    outputs, inputs = weight.shape
    few_rows = x.numel() <= _FEW_ROWS * inputs and outputs * inputs >= _LARGE_WEIGHT
    if not few_rows or not x.is_cpu or torch.is_grad_enabled():
        return F.linear(x, weight, bias)
    blocks = math.gcd(outputs, torch.get_num_threads())
    columns = x.reshape(-1, inputs).contiguous().T.expand(blocks, -1, -1)
    product = torch.bmm(weight.view(blocks, -1, inputs), columns).view(outputs, -1)
    result = product.T.contiguous().view(*x.shape[:-1], outputs)
    return result if bias is None else result.add_(bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
