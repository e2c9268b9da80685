"""Parameters and FLOPs, counted on the real model and a real training pass."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from lzero_mhwa.config import Config
from lzero_mhwa.constants import ACTION_COUNT
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.losses import compute_losses, total_loss, window_length
from lzero_mhwa.model.embedding import CODE_FEATURES
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.model.moe import Experts
from lzero_mhwa.model.size import refuse_oversized
from lzero_mhwa.tokenizer.storage import new_tokenizer


def _grouped_flops(left: Sequence[int], right: Sequence[int], *_: object, **__: object) -> int:
    """Each row of `left`, or each of its columns, belongs to one group."""
    return 2 * math.prod(left) * right[-1]


_GROUPED = {torch.ops.aten._grouped_mm: _grouped_flops}


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def untrained_model(config: Config) -> Mhwa:
    """A model on the CPU, with made-up code vectors, for counting and timing."""
    if config.algorithm != "mhwa":
        raise MhwaError(f"FLOPs are counted for MHWA's presets only, not for {config.algorithm}")
    refuse_oversized(config, Hardware.select("cpu"))
    legal_actions = dict.fromkeys(config.games or [""], range(ACTION_COUNT))
    model = Mhwa(config.model, config.tokenizer.vocabulary, legal_actions)
    model.adopt_codes(torch.randn(config.tokenizer.vocabulary, CODE_FEATURES))
    return model


def count_cost(config: Config) -> dict[str, int | float]:
    """`parameters` includes the target critic, and leaves out the tokenizer."""
    # With dropout, a CPU would skip the masked part of attention.
    model = untrained_model(replace(config, model=replace(config.model, dropout=0.0)))
    in_experts = sum(_size(module) for module in model.modules() if isinstance(module, Experts))
    experts = config.model.experts
    idle = in_experts * (experts - config.model.chosen_experts) // experts if experts else 0

    length = window_length(config.model.context_frames, config.loss)
    windows = Windows.random(1, length, config.tokenizer.vocabulary)
    # The plain attention kernel is the one whose products torch counts: full, not halved.
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False, custom_mapping=_GROUPED) as counter,
    ):
        losses = compute_losses(model, windows, config.loss)
        torch.autograd.backward(total_loss(losses, config.loss, world_only=False))

    tokenizer = new_tokenizer(config.tokenizer)
    return {
        "parameters": _size(model),
        "trainable_parameters": _size(model) - _size(model.target_critic),
        "active_parameters": _size(model) - idle,
        "tokenizer_parameters": sum(t.numel() for t in tokenizer.state_dict().values()),
        "train_gflops_per_sequence": counter.get_total_flops() / 1e9,
    }
