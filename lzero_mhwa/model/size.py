"""Refusing a model that cannot fit, before any of it is allocated."""

import torch

from lzero_mhwa.config import Config
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.model.mhwa import Mhwa

_BYTES_PER_PARAMETER = 16  # A weight, its gradient and AdamW's two moments.


def refuse_oversized(config: Config, hardware: Hardware) -> None:
    with torch.device("meta"):
        model = Mhwa(config.model, config.tokenizer.vocabulary, {})
    count = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    needed, memory = count * _BYTES_PER_PARAMETER, hardware.memory_bytes
    if needed > memory:
        raise MhwaError(
            f"training {count:,} parameters takes {needed / 1e9:,.0f} GB and the "
            f"{hardware.device.type} has {memory / 1e9:,.0f}; lower model.width or the layers"
        )
