"""A linear layer that stays fast on the handful of rows that decoding gives it."""

import torch
from torch import Tensor, nn

_FEW_ROWS = range(2, 13)
_LARGE_WEIGHT = 2**17


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        rows = x.numel() // self.in_features
        if rows not in _FEW_ROWS or not x.is_cpu or self.weight.numel() < _LARGE_WEIGHT:
            return super().forward(x)
        # With the weight on the right, the CPU's BLAS repacks all of it before using it once.
        product = torch.addmm(self.bias[:, None], self.weight, x.reshape(rows, -1).T)
        return product.T.contiguous().view(*x.shape[:-1], -1)
