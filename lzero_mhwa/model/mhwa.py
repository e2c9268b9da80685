"""The token model: embeddings, backbone and heads."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lzero_mhwa.config import ModelConfig
from lzero_mhwa.constants import ACTION_COUNT, FRAME_TOKENS, STEP_TOKENS
from lzero_mhwa.model.backbone import Backbone, BackboneOutput
from lzero_mhwa.model.critic import Critic
from lzero_mhwa.model.embedding import CODE_FEATURES, SequenceEmbedding, describe_codes
from lzero_mhwa.model.linear import Linear
from lzero_mhwa.model.local_head import LocalTokenHead
from lzero_mhwa.model.readout import Readout

REWARD_CLASSES = 3  # The sign of the reward, plus one.


def critic_position(step: Tensor) -> Tensor:
    """Q is read at a frame's last token, before the action is seen."""
    return step * STEP_TOKENS + FRAME_TOKENS - 1


def action_position(step: Tensor) -> Tensor:
    """Reward and end are read at the action token."""
    return step * STEP_TOKENS + FRAME_TOKENS


def slot_position(slot: Tensor) -> Tensor:
    """Where the observation token numbered 36 x frame + patch stands in the sequence."""
    return slot + slot // FRAME_TOKENS


def mlp_head(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Linear(width, width), nn.GELU(), Linear(width, outputs))


def initialize(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)


class Mhwa(nn.Module):
    """`legal_actions` maps each game's name to its actions; its order numbers the games."""

    legal: Tensor  # (games, 18) bool
    codes: Tensor  # (V, 97): the tokenizer's code vectors, for the aids that use them

    def __init__(
        self, config: ModelConfig, vocabulary: int, legal_actions: Mapping[str, Sequence[int]]
    ) -> None:
        super().__init__()
        self.config = config
        self.vocabulary = vocabulary
        self.legal_actions = {game: list(actions) for game, actions in legal_actions.items()}
        self.games = list(legal_actions)
        legal = torch.zeros(len(self.games), ACTION_COUNT, dtype=torch.bool)
        for row, actions in zip(legal, self.legal_actions.values(), strict=True):
            row[actions] = True
        self.register_buffer("legal", legal, persistent=False)
        uses_codes = config.code_features or config.local_head_width
        self.register_buffer(
            "codes", torch.zeros(vocabulary if uses_codes else 0, CODE_FEATURES + 1)
        )

        width = config.width
        self.embedding = SequenceEmbedding(config, vocabulary, len(self.games))
        self.backbone = Backbone(config)
        self.skip_step_head = mlp_head(width, vocabulary) if config.manager_layers else None
        self.token_head = (
            LocalTokenHead(width, config.local_head_width, vocabulary)
            if config.local_head_width
            else mlp_head(width, vocabulary)
        )
        self.reward_head = mlp_head(width, REWARD_CLASSES)
        self.end_head = mlp_head(width, 2)
        self.critic = Critic(config)
        initialize(self)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False).eval()

    def adopt_codes(self, code_vectors: Tensor) -> None:
        """Tell a new model what its tokenizer's codes (V, C) look like."""
        if len(self.codes):
            self.codes.copy_(describe_codes(code_vectors))

    def train(self, mode: bool = True) -> "Mhwa":
        super().train(mode)
        self.target_critic.eval()
        return self

    def forward(
        self, tokens: Tensor, actions: Tensor, games: Tensor, read: Tensor | None = None
    ) -> BackboneOutput:
        """Run on tokens (B, T, 36), actions (B, T) and games (B,), as 37 T positions."""
        output: BackboneOutput = self.backbone(
            self.embedding(tokens, actions, games, self.codes), read
        )
        return output

    def token_readout(
        self, hidden: Tensor, tokens: Tensor, actions: Tensor, slots: Tensor
    ) -> Readout:
        """Predict the tokens at `slots` (B, R) from the states (B, R, D) just before them."""
        if isinstance(self.token_head, nn.Sequential):
            return Readout.of(self.token_head, hidden)
        readout: Readout = self.token_head(hidden, tokens, actions, slots, self.codes)
        return readout

    def q_values(self, hidden: Tensor, games: Tensor) -> Tensor:
        """Map states (B, R, D) to Q (B, R, 18), which is -inf for illegal actions."""
        q = self.critic.expectation(self.critic(hidden).exp().mean(0))
        return self.only_legal(q, games)

    def only_legal(self, q: Tensor, games: Tensor) -> Tensor:
        """Set Q (..., B, R, 18) to -inf for the actions that each row's game lacks."""
        return q.masked_fill(~self.legal[games][:, None], -torch.inf)
