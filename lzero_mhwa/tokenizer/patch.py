"""The fast tokenizer: each 14x14 patch becomes the nearest of a set of k-means centres."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.constants import FRAME_SIZE, FRAME_TOKENS, TOKEN_GRID
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.tokenizer.base import Clips, FitJob, Tokenizer

PATCH_SIZE = FRAME_SIZE // TOKEN_GRID
PATCH_PIXELS = PATCH_SIZE * PATCH_SIZE
_ROWS_PER_PRODUCT = 512  # Keeps the table of distances in the CPU's cache.
_SEEDING_ROUNDS = 64


def _to_patches(frames: Tensor) -> Tensor:
    """(N, 84, 84) to (N, 36, 196)."""
    grid = frames.reshape(-1, TOKEN_GRID, PATCH_SIZE, TOKEN_GRID, PATCH_SIZE)
    return grid.transpose(2, 3).reshape(-1, FRAME_TOKENS, PATCH_PIXELS)


def _differs_from_previous(patches: Tensor) -> Tensor:
    """(N, 36, 196) to (N, 36); the first frame differs everywhere."""
    words = patches.view(torch.int32)
    differs = torch.ones(patches.shape[:2], dtype=torch.bool, device=patches.device)
    differs[1:] = (words[1:] ^ words[:-1]).any(-1)
    return differs


def _nearest(patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each uint8 patch's nearest uint8 centre, and the squared distance to it.

    Shifted by 128, every partial sum is a multiple of 1/2 below 2^23, which float32 holds exactly.
    So the result is the same for any batch size, thread count or device.
    """
    keys = centres.float() - 128
    half_norms = 0.5 * keys.square().sum(1)
    indices, distances = [], []
    for rows in patches.split(_ROWS_PER_PRODUCT):
        queries = rows.float() - 128
        least, index = torch.addmm(half_norms, queries, keys.T, alpha=-1).min(1)
        indices.append(index)
        distances.append(2 * least + queries.square().sum(1))
    return torch.cat(indices), torch.cat(distances)


class PatchTokenizer(Tokenizer):
    centres: Tensor

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__(config)
        centres = torch.zeros(config.vocabulary, PATCH_PIXELS, dtype=torch.uint8)
        self.register_buffer("centres", centres)

    @property
    def code_vectors(self) -> Tensor:
        return self.centres

    def ancestors(self, original: Tokenizer) -> Tensor:
        return _nearest(self.centres, original.code_vectors.to(self.centres.device))[0].cpu()

    def _encode(self, frames: Tensor) -> Tensor:
        # Most patches equal the one in the row above, and then take its token without a search.
        patches = _to_patches(frames)
        differs = _differs_from_previous(patches)
        tokens = torch.zeros_like(differs, dtype=torch.int64)
        tokens[differs] = _nearest(patches[differs], self.centres)[0]
        rows = torch.arange(len(frames), device=frames.device)[:, None]
        return tokens.gather(0, (rows * differs).cummax(0).values)

    def _decode(self, tokens: Tensor) -> Tensor:
        grid = self.centres[tokens].view(-1, TOKEN_GRID, TOKEN_GRID, PATCH_SIZE, PATCH_SIZE)
        return grid.transpose(2, 3).reshape(-1, FRAME_SIZE, FRAME_SIZE)

    def fit(self, games: Sequence[Clips], seed: int, job: FitJob) -> None:
        with progress_bar("Fit tokenizer", self.config.updates + 2) as bar:
            parts = zip(*map(_weighted_patches, games), strict=True)
            patches, weights = (torch.cat(part).to(self.centres.device) for part in parts)
            bar.update(1)
            centres = _spread_centres(patches, weights, len(self.centres), seed)
            weighted = patches.float() * weights[:, None]
            for done in range(self.config.updates):
                bar.update(done + 2)
                members = _nearest(patches, centres)[0]
                mass = weights.new_zeros(len(centres)).index_add_(0, members, weights)
                sums = weighted.new_zeros(centres.shape).index_add_(0, members, weighted)
                used = mass > 0
                centres[used] = (sums[used] / mass[used, None]).round().to(torch.uint8)
            self.centres.copy_(centres)
            bar.update(self.config.updates + 2)


def _weighted_patches(clips: Clips) -> tuple[Tensor, Tensor]:
    """A game's distinct patches (N, 196) and their weights (N,).

    A patch counts each time that it appears, not for as long as it stays, which spends the codes
    on what moves. Weights are relative to the game's own amount of motion, so that a game with
    a small ball is not drowned by one with large sprites.
    """
    appearances: Counter[bytes] = Counter()
    motion = 1.0
    for clip in clips:
        patches = _to_patches(torch.from_numpy(clip))
        differs = _differs_from_previous(patches)
        appearances.update(patches[differs].numpy().view((np.void, PATCH_PIXELS)).ravel().tolist())
        change = patches[1:][differs[1:]].float() - patches[:-1][differs[1:]]
        motion += change.square().sum().item()
    distinct = torch.frombuffer(bytearray().join(appearances), dtype=torch.uint8)
    return distinct.view(-1, PATCH_PIXELS), torch.tensor(list(appearances.values())) / motion


def _spread_centres(patches: Tensor, weights: Tensor, count: int, seed: int) -> Tensor:
    """k-means++ seeding, which draws patches by the error left on them, several at a time."""
    generator = torch.Generator().manual_seed(seed)
    centres = patches[weights.argmax()][None]
    distances = _nearest(patches, centres)[1]
    while len(centres) < count and (unexplained := int(distances.count_nonzero())):
        draws = min(count - len(centres), len(centres), -(-count // _SEEDING_ROUNDS), unexplained)
        # An exponential race draws without replacement, from any number of patches.
        noise = torch.empty(len(patches)).exponential_(generator=generator).to(patches.device)
        drawn = patches[(weights * distances / noise.clamp(min=1e-12)).topk(draws).indices]
        distances = distances.minimum(_nearest(patches, drawn)[1])
        centres = torch.cat([centres, drawn])
    # With fewer distinct patches than codes, the spare codes repeat the first and are never used.
    return torch.cat([centres, centres[:1].expand(count - len(centres), -1)])
