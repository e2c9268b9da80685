"""From tokens and actions to the backbone's input."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lzero_mhwa.config import ModelConfig
from lzero_mhwa.constants import ACTION_COUNT, FRAME_TOKENS, STEP_TOKENS

CODE_FEATURES = 96


def describe_codes(code_vectors: Tensor) -> Tensor:
    """Reduce a tokenizer's codebook (V, C) to (V, 97).

    The first 96 columns are principal components of mean square 1. The last is -|row|^2 / 2,
    with which one product ranks the codes by their distance from a point.
    """
    centred = code_vectors.double() - code_vectors.double().mean(0)
    axes = torch.linalg.svd(centred, full_matrices=False).Vh[:CODE_FEATURES]
    features = F.pad(centred @ axes.T, (0, CODE_FEATURES - len(axes)))
    return with_half_norms(features / features.square().mean().sqrt().clamp(min=1e-12))


def with_half_norms(features: Tensor) -> Tensor:
    return torch.cat([features, -0.5 * features.square().sum(1, keepdim=True)], 1).float()


class SequenceEmbedding(nn.Module):
    """Token or action embedding + position + game, with each action after its frame."""

    def __init__(self, config: ModelConfig, vocabulary: int, games: int) -> None:
        super().__init__()
        width = config.width
        self.token = nn.Embedding(vocabulary, width)
        self.action = nn.Embedding(ACTION_COUNT, width)
        self.position = nn.Embedding(config.context_frames * STEP_TOKENS, width)
        self.game = nn.Embedding(games, width)
        self.from_code = nn.Linear(CODE_FEATURES, width) if config.code_features else None
        self.frame_summary = None
        if config.frame_summary_width:
            self.frame_summary = nn.Sequential(
                nn.Linear(FRAME_TOKENS * width, config.frame_summary_width),
                nn.GELU(),
                nn.Linear(config.frame_summary_width, width),
            )

    def forward(self, tokens: Tensor, actions: Tensor, games: Tensor, codes: Tensor) -> Tensor:
        """Embed tokens (B, T, 36) and actions (B, T) as (B, 37 T, D)."""
        steps = [self.frame_part(tokens, codes), self.action(actions)[:, :, None]]
        x = torch.cat(steps, 2).flatten(1, 2)
        return x + self.placement(torch.arange(x.shape[1], device=x.device), games)

    def placement(self, positions: Tensor, games: Tensor) -> Tensor:
        """What is added at positions (L,) or (B, L) in games (B,); (B, L, D)."""
        result: Tensor = self.position(positions) + self.game(games)[:, None]
        return result

    def frame_part(
        self, tokens: Tensor, codes: Tensor, start: int = 0, stop: int = FRAME_TOKENS
    ) -> Tensor:
        """Embed tokens `start` to `stop` of frames (..., 36), as (..., stop - start, D)."""
        if self.frame_summary is None or stop < FRAME_TOKENS:
            return self._look_up(tokens[..., start:stop], codes)
        # The last token has seen the whole frame anyway, so adding a summary there is causal.
        frames = self._look_up(tokens, codes)
        last = frames[..., -1, :] + self.frame_summary(frames.flatten(-2))
        return torch.cat([frames[..., start:-1, :], last[..., None, :]], -2)

    def _look_up(self, tokens: Tensor, codes: Tensor) -> Tensor:
        table = self.token.weight
        if self.from_code is None:
            return F.embedding(tokens, table)
        features = codes[:, :CODE_FEATURES]
        # Map whichever is shorter: the whole table, or the tokens at hand.
        if tokens.numel() > len(table):
            return F.embedding(tokens, table + self.from_code(features))
        mapped: Tensor = self.from_code(F.embedding(tokens, features))
        return F.embedding(tokens, table) + mapped
