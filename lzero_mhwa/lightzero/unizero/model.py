"""The latent model: one SimNorm latent and one action for each step, on the shared backbone."""

import copy

import torch
from torch import Tensor, nn

from lzero_mhwa.config import Config
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.lightzero.unizero.tasks import Spaces
from lzero_mhwa.lightzero.upstream_lightzero import networks
from lzero_mhwa.lightzero.versions import sim_norm_encoder
from lzero_mhwa.model.backbone import Backbone, BackboneOutput
from lzero_mhwa.model.mhwa import initialize, mlp_head

_SMALL_IMAGE = 16


def _encoder(config: Config, shape: tuple[int, ...]) -> nn.Module:
    width, group, norm = config.model.width, config.unizero.group_size, config.unizero.norm.upper()
    if len(shape) == 1:
        kind = networks.RepresentationNetworkMLP
        return sim_norm_encoder(kind, shape[0], width, norm_type=norm, group_size=group)
    if len(shape) == 3 and shape[1] <= _SMALL_IMAGE:
        encoder = sim_norm_encoder(
            networks.LatentEncoderForMemoryEnv, shape, width, group_size=group
        )
    elif len(shape) == 3 and shape[1] == shape[2] in (64, 84, 96):
        kind = networks.RepresentationNetworkUniZero
        encoder = sim_norm_encoder(
            kind, shape, norm_type=norm, embedding_dim=width, group_size=group
        )
        # Convolutions are fastest with channels last, but the encoder flattens with `view`.
        encoder.resblocks[-1].register_forward_hook(lambda _, __, maps: maps.contiguous())  # type: ignore[index,union-attr]
    else:
        raise MhwaError(f"LightZero has no encoder for observations of shape {shape}")
    return encoder


class Heads(nn.Module):
    """One task's. Latent and reward are read at an action, and policy and value at a latent."""

    def __init__(self, width: int, actions: int, bins: int) -> None:
        super().__init__()
        self.latent, self.reward = mlp_head(width, width), mlp_head(width, bins)
        self.policy, self.value = mlp_head(width, actions), mlp_head(width, bins)
        initialize(self)
        for head in self.reward, self.policy, self.value:  # A first search is then unbiased.
            nn.init.zeros_(head[-1].weight)  # type: ignore[arg-type]


class LatentNetwork(nn.Module):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__()
        model, tasks = config.model, len(config.tasks)
        self._group_size = config.unizero.group_size
        self._scale = 255 if spaces.dtype == "uint8" else 1
        self.action = nn.Embedding(spaces.actions, model.width)
        self.position = nn.Embedding(2 * model.context_frames, model.width)
        self.backbone = Backbone(model)
        self.skip_step_head = mlp_head(model.width, model.width) if model.manager_layers else None
        initialize(self)
        bins = 2 * config.unizero.support + 1
        self.heads = nn.ModuleList(Heads(model.width, spaces.actions, bins) for _ in range(tasks))
        self.encoder = _encoder(config, spaces.shape)

    def heads_of(self, task: int) -> Heads:
        heads = self.heads[task]
        assert isinstance(heads, Heads)
        return heads

    def encode(self, observations: Tensor) -> Tensor:
        """Map (B, T, ...) in the environment's own scale to latents (B, T, D)."""
        flat = observations.flatten(0, 1).float() / self._scale
        if flat.ndim == 4:
            flat = flat.contiguous(memory_format=torch.channels_last)
        latents: Tensor = self.encoder(flat).float()
        return latents.view(*observations.shape[:2], -1)

    def log_sim_norm(self, logits: Tensor) -> Tensor:
        """SimNorm is a softmax within each group of a latent's numbers."""
        groups: Tensor = logits.float().unflatten(-1, (-1, self._group_size))
        return groups.log_softmax(-1).flatten(-2)

    def embed(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Interleave latents (B, T, D) and actions (B, T) as (B, 2 T, D)."""
        x = torch.stack([latents, self.action(actions)], 2).flatten(1, 2)
        return x + self.position.weight[: x.shape[1]]

    def forward(
        self, latents: Tensor, actions: Tensor, read: Tensor | None = None
    ) -> BackboneOutput:
        output: BackboneOutput = self.backbone(self.embed(latents, actions), read)
        return output


class LatentModel(nn.Module):
    """The network that learns and plays, and its slowly following target."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.network = LatentNetwork(config, spaces)
        self.target = copy.deepcopy(self.network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "LatentModel":
        super().train(mode)
        self.target.eval()
        return self
