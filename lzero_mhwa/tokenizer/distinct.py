"""The encoder's full-resolution layers, computed once for each distinct neighbourhood.

They are nine tenths of its arithmetic, and most of an Atari frame is flat or repeats. After n 3x3
convolutions, two pixels have the same features if their surroundings agree n pixels out. So a
feature map is a short table of rows (U, C), and an index (H, W) into it.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from lzero_mhwa.tokenizer.conv_layers import Encoder

_CENTRE = 4
_SLOT_BITS = 20
_WORTHWHILE_SHARE = 0.7  # Of distinct rows. Above it, plain convolutions are as fast.
# Nine ids below 2^13 are hashed with these. Two tuples collide with a chance under 2^-50.
_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=9, dtype=np.uint64) | np.uint64(1)


class _Layer(NamedTuple):
    """The rows that a convolution puts out."""

    sources: Tensor  # (U, 9): the rows that each one reads. Padding is one past the last.
    shares: Tensor  # (U,): of the pixels


def _next_layer(index: NDArray[np.int64], rows: int) -> tuple[_Layer, NDArray[np.int64]]:
    height, width = index.shape
    padded = np.full((height + 2, width + 2), rows)
    padded[1:-1, 1:-1] = index
    shifted = np.stack([padded[y : y + height, x : x + width] for y in range(3) for x in range(3)])
    near = shifted.reshape(9, -1)
    hashes = np.einsum("k,kp->p", _MULTIPLIERS, near.view(np.uint64))
    # A hash table finds twins without sorting. A pixel that loses its slot stands for itself.
    pixels, slots = np.arange(index.size), (hashes >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    table = np.empty(2**_SLOT_BITS, np.int16)
    table[slots] = pixels
    twins = table.take(slots)
    twins = np.where(hashes.take(twins) == hashes, twins, pixels)
    stands = twins == pixels
    ids = (stands.cumsum() - 1).take(twins)
    sources, shares = near.compress(stands, 1).T, np.bincount(ids) / index.size
    layer = _Layer(torch.from_numpy(sources.copy()), torch.from_numpy(shares).float())
    return layer, ids.reshape(index.shape)


def _convolve(conv: nn.Conv2d, rows: Tensor, layer: _Layer) -> Tensor:
    columns = F.embedding(layer.sources, F.pad(rows, (0, 0, 0, 1))).flatten(1)  # (U, 9 C)
    return F.linear(columns, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)


def _activate(norm: nn.GroupNorm, rows: Tensor, layer: _Layer) -> Tensor:
    def group_means(values: Tensor) -> Tensor:
        means = (layer.shares @ values).view(norm.num_groups, -1)
        return means.mean(1, keepdim=True).expand_as(means).flatten()

    centred = rows - group_means(rows)
    scale = norm.weight * (group_means(centred.square()) + norm.eps).rsqrt()
    return F.silu(norm.bias.addcmul(centred, scale), inplace=True)


def full_resolution(encoder: Encoder, frame: Tensor, values: Tensor) -> Tensor:
    """`encoder.full_resolution` for one uint8 frame on the CPU. `values` (256,) are its inputs."""
    blocks = encoder.first_blocks()
    layers: list[_Layer] = []
    index = frame.numpy().astype(np.int64)
    for _ in range(1 + 2 * len(blocks)):
        layer, index = _next_layer(index, len(layers[-1].shares) if layers else len(values))
        layers.append(layer)
    if np.mean([len(layer.shares) for layer in layers[1:]]) > _WORTHWHILE_SHARE * index.size:
        return encoder.full_resolution(values[frame.long()][None, None])

    rows = _convolve(encoder.conv_in, values[:, None], layers[0])
    for number, block in enumerate(blocks):
        before, middle, after = layers[2 * number : 2 * number + 3]
        branch = _convolve(block.conv1, _activate(block.norm1, rows, before), middle)
        branch = _convolve(block.conv2, _activate(block.norm2, branch, middle), after)
        rows = branch.add_(F.embedding(middle.sources[after.sources[:, _CENTRE], _CENTRE], rows))
    return F.embedding(torch.from_numpy(index), rows)[None].permute(0, 3, 1, 2)
