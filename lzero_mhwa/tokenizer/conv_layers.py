"""The VQ-VAE's encoder and decoder. Attribute names follow the paper's tokenizer file."""

import torch.nn.functional as F
from torch import Tensor, nn


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(2, channels, eps=1e-6)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(channels), _conv(channels, channels)
        self.norm2, self.conv2 = _norm(channels), _conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.conv2(F.silu(self.norm2(self.conv1(F.silu(self.norm1(x))))))
        return x + branch


class SpatialAttention(nn.Module):
    """One head over all positions of a feature map."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = _norm(channels)
        self.q, self.k, self.v, self.proj_out = (nn.Conv2d(channels, channels, 1) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        q, k, v = (layer(normed).flatten(2).mT[:, None] for layer in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(q, k, v)  # (N, 1, H W, C)
        branch: Tensor = self.proj_out(mixed[:, 0].mT.unflatten(2, x.shape[2:]))
        return x + branch


class Downsample(nn.Module):
    def __init__(self, channels: int, factor: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, factor + 1, stride=factor)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.conv(F.pad(x, (0, 1, 0, 1)))
        return result


class Upsample(nn.Module):
    def __init__(self, channels: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.conv = _conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.conv(F.interpolate(x, scale_factor=self.factor))
        return result


class Level(nn.Module):
    """Residual blocks at one resolution, then perhaps a change of resolution."""

    def __init__(
        self, channels: int, blocks: int, *, attention: bool = False, down: int = 1, up: int = 1
    ) -> None:
        super().__init__()
        self.block = nn.ModuleList(Residual(channels) for _ in range(blocks))
        self.attn = nn.ModuleList(
            SpatialAttention(channels) if attention else nn.Identity() for _ in range(blocks)
        )
        self.downsample = Downsample(channels, down) if down > 1 else nn.Identity()
        self.upsample = Upsample(channels, up) if up > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn, strict=True):
            x = attention(block(x))
        result: Tensor = self.upsample(self.downsample(x))
        return result


def _middle(channels: int) -> nn.Sequential:
    middle = nn.Sequential()
    middle.add_module("block_1", Residual(channels))
    middle.add_module("attn_1", SpatialAttention(channels))
    middle.add_module("block_2", Residual(channels))
    return middle


class Encoder(nn.Module):
    """(N, 1, 84, 84) to 12x12 to (N, code_width, 6, 6)."""

    def __init__(self, channels: int, code_width: int) -> None:
        super().__init__()
        self.conv_in = _conv(1, channels)
        self.down = nn.Sequential(
            Level(channels, 2, down=7),
            Level(channels, 2, attention=True, down=2),
            Level(channels, 2, attention=True),
        )
        self.mid = _middle(channels)
        self.norm_out, self.conv_out = _norm(channels), _conv(channels, code_width)

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.shrink(self.full_resolution(x)))

    def full_resolution(self, x: Tensor) -> Tensor:
        result: Tensor = self.conv_in(x)
        for block in self.first_blocks():
            result = block(result)
        return result

    def first_blocks(self) -> list[Residual]:
        return [module for module in self.down[0].modules() if isinstance(module, Residual)]

    def shrink(self, x: Tensor) -> Tensor:
        result: Tensor = self.get_submodule("down.0.downsample")(x)
        return result

    def finish(self, x: Tensor) -> Tensor:
        result: Tensor = self.conv_out(F.silu(self.norm_out(self.mid(self.down[1:](x)))))
        return result


class Decoder(nn.Module):
    """(N, code_width, 6, 6) to 42x42 to (N, 1, 84, 84). It does not mirror the encoder."""

    def __init__(self, channels: int, code_width: int) -> None:
        super().__init__()
        self.conv_in = _conv(code_width, channels)
        self.mid = _middle(channels)
        self.up = nn.ModuleList(Level(channels, 3, up=factor) for factor in (1, 2, 7))
        self.norm_out, self.conv_out = _norm(channels), _conv(channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mid(self.conv_in(x))
        for level in reversed(self.up):
            x = level(x)
        result: Tensor = self.conv_out(F.silu(self.norm_out(x)))
        return result
