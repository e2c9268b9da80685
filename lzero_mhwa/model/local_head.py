"""A next-token head for small models, which predicts how a patch's code vector changes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lzero_mhwa.constants import ACTION_COUNT, FRAME_TOKENS, TOKEN_GRID
from lzero_mhwa.model.embedding import CODE_FEATURES
from lzero_mhwa.model.readout import Readout

_NEIGHBOUR_FEATURES = 32  # The leading components suffice to see what is about to move in.
_CELLS = 9


def _neighbourhoods() -> Tensor:
    """For each patch, the 3x3 patches around it (36, 9). Edges repeat."""
    grid = torch.arange(float(FRAME_TOKENS)).view(1, 1, TOKEN_GRID, TOKEN_GRID)
    return F.unfold(F.pad(grid, (1, 1, 1, 1), mode="replicate"), 3)[0].T.long().contiguous()


class LocalTokenHead(nn.Module):
    """Scores each code by its distance from the patch's last code plus a predicted change.

    The change is a function of the Worker's state, the last two actions, and the patch's
    surroundings in the last two frames. Similar codes get similar scores, so a head that has seen
    a sprite move in one place can move it in another, and copying costs nothing to learn.
    """

    neighbourhoods: Tensor

    def __init__(self, width: int, hidden_width: int, vocabulary: int) -> None:
        super().__init__()
        self.register_buffer("neighbourhoods", _neighbourhoods(), persistent=False)
        local_features = 2 * CODE_FEATURES + 2 * _CELLS * _NEIGHBOUR_FEATURES
        self.from_surroundings = nn.Linear(local_features, hidden_width)
        self.from_worker = nn.Linear(width, hidden_width)
        self.from_ids = nn.Embedding(2 * ACTION_COUNT + FRAME_TOKENS, hidden_width)
        self.gated = nn.Linear(hidden_width, 2 * hidden_width)
        self.norm = nn.LayerNorm(hidden_width)
        self.change_and_sharpness = nn.Linear(hidden_width, CODE_FEATURES + 1)
        self.bias = nn.Parameter(torch.zeros(vocabulary))

    def forward(
        self, hidden: Tensor, tokens: Tensor, actions: Tensor, slots: Tensor, codes: Tensor
    ) -> Readout:
        """Return logits (B, R, V) for `slots` (B, R), each 36 x frame + patch.

        Only frames and actions before a slot's frame are read from tokens (B, T, 36) and
        actions (B, T).
        """
        frame, patch = slots // FRAME_TOKENS, slots % FRAME_TOKENS
        earlier = torch.stack([frame - 1, frame - 2], -1).clamp(min=0)  # (B, R, 2)
        has_past = (frame > 0)[..., None]
        cells = earlier[..., None] * FRAME_TOKENS + self.neighbourhoods[patch][:, :, None]
        near = tokens.flatten(1).gather(1, cells.flatten(1)).view(cells.shape)  # (B, R, 2, 9)
        near = near * has_past[..., None]
        last, before = F.embedding(near[..., _CELLS // 2], codes)[..., :CODE_FEATURES].unbind(2)
        around_last, around_before = (
            F.embedding(near, codes[:, :_NEIGHBOUR_FEATURES]).flatten(3).unbind(2)
        )
        surroundings = torch.cat(
            [last, last - before, around_last, around_last - around_before], -1
        )
        moves = actions.gather(1, earlier.flatten(1)).view(earlier.shape) * has_past
        ids = torch.stack([moves[..., 0], moves[..., 1] + ACTION_COUNT, patch + 2 * ACTION_COUNT])
        x = self.from_surroundings(surroundings) + self.from_worker(hidden)
        x = x + self.from_ids(ids).sum(0)
        gate, value = self.gated(F.gelu(x)).chunk(2, -1)
        output = self.change_and_sharpness(self.norm(x + F.gelu(gate) * value)).float()
        sharpness = (output[..., -1:] - 2).exp()
        # -sharpness / 2 * |code - predicted|^2, less the term that all codes share.
        query = sharpness * F.pad(last + output[..., :-1], (0, 1), value=1.0)
        return Readout(query, codes, self.bias)  # In float32, since large terms cancel.
