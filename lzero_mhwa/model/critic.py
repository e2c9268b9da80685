"""The C51 critic."""

import torch
from torch import Tensor, nn

from lzero_mhwa.config import ModelConfig
from lzero_mhwa.constants import ACTION_COUNT
from lzero_mhwa.model.linear import Linear


class Critic(nn.Module):
    """For each action, a distribution of the return over fixed atoms."""

    support: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = nn.ModuleList(self._head(config) for _ in range(config.critic_heads))
        support = torch.linspace(config.value_min, config.value_max, config.atoms)
        self.register_buffer("support", support, persistent=False)

    @staticmethod
    def _head(config: ModelConfig) -> nn.Sequential:
        layers: list[nn.Module] = []
        for inputs in (config.width, config.critic_width):
            layers += [
                Linear(inputs, config.critic_width),
                nn.Dropout(config.critic_dropout),
                nn.LayerNorm(config.critic_width),
                nn.Mish(),
            ]
        return nn.Sequential(*layers, Linear(config.critic_width, ACTION_COUNT * config.atoms))

    def forward(self, hidden: Tensor) -> Tensor:
        """Map (..., D) to float32 log-probabilities (heads, ..., 18, atoms)."""
        logits = torch.stack([head(hidden) for head in self.heads]).float()
        return logits.view(*logits.shape[:-1], ACTION_COUNT, -1).log_softmax(-1)

    def expectation(self, probabilities: Tensor) -> Tensor:
        # Not a matrix product, which autocast would round to bf16.
        return (probabilities * self.support).sum(-1)
