"""Where LightZero's release 0.2.0 and its git main differ. Both call themselves 0.2.0."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from lzero_mhwa.lightzero.upstream_lightzero import scaling_transform

# Main's game buffer reads these when it is built, for targets that we never ask it for.
UNUSED_BUFFER_SETTINGS = {
    "model": {
        "action_space_size": 1,
        "value_support_range": (0, 2, 1),
        "reward_support_range": (0, 2, 1),
    }
}


def scalar_support(extent: int, device: torch.device) -> tuple[Any, Callable[[Tensor], Tensor]]:
    """The bins from -extent to extent, and the map from logits (N, bins) to values (N, 1)."""
    support, inverse = scaling_transform.DiscreteSupport, scaling_transform.InverseScalarTransform
    if "stop" in signature(support).parameters:
        bins = support(-extent, extent + 1, 1, device)
        return bins, inverse(bins)
    return support(-extent, extent), inverse(extent, device)


def sim_norm_encoder(kind: Callable[..., nn.Module], *arguments: Any, **options: Any) -> nn.Module:
    """Main's encoders end in LayerNorm unless told otherwise."""
    if "final_norm_option_in_encoder" in signature(kind).parameters:
        options["final_norm_option_in_encoder"] = "SimNorm"
    return kind(*arguments, **options)
