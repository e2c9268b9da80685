"""Whether a device computes what a plain CPU does, and how fast it trains and imagines."""

import copy
import resource
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_mhwa.analysis.cost import count_cost, untrained_model
from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.config import Config
from lzero_mhwa.constants import FRAME_SIZE, FRAME_TOKENS, STEP_TOKENS
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.losses import window_length
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination, Nodes
from lzero_mhwa.tokenizer.storage import new_tokenizer
from lzero_mhwa.trained import Trained

_PAPER_SEQUENCES = 896e6
_SECONDS_PER_DAY = 86_400
_CPU = Hardware(torch.device("cpu"), bf16=False)
_ROWS = 4
# A token near a tie between experts may go either way, so even fp32 is not exact to rounding.
_FP32_TOLERANCE, _BF16_TOLERANCE = 5e-3, 0.15


class Difference(NamedTuple):
    found: float
    tolerance: float


def compare_with_cpu(config: Config, hardware: Hardware) -> dict[str, Difference]:
    """The reference is uncompiled fp32. Dropout and sampling are off, since devices draw unlike."""
    config = replace(
        config,
        model=replace(config.model, dropout=0.0, critic_dropout=0.0),
        loss=replace(config.loss, scored_tokens=0, world_only_updates=0),
    )
    torch.manual_seed(config.seed)
    model, windows = untrained_model(config), _windows(config, _ROWS)

    def update(settings: Config, where: Hardware) -> tuple[Tensor, Tensor]:
        twin = copy.deepcopy(model).to(where.device)
        total = Updater(twin, settings, where).update(windows)["total"]
        gradients = [p.grad.flatten().cpu() for p in twin.parameters() if p.grad is not None]
        return torch.tensor(total), torch.cat(gradients)

    plain = replace(config, compile=False)
    reference, differences = update(plain, _CPU), {}
    variants = {"fp32": (plain, replace(hardware, bf16=False))}
    if hardware.bf16 or config.compile:
        variants["as_configured"] = config, hardware
    for name, (settings, where) in variants.items():
        tolerance = _BF16_TOLERANCE if where.bf16 else _FP32_TOLERANCE
        results = zip(("loss", "gradient"), update(settings, where), reference, strict=True)
        for part, found, expected in results:
            error = float((found - expected).norm() / expected.norm())
            differences[f"{part}_{name}"] = Difference(error, tolerance)

    trained = _trained(config, copy.deepcopy(model), hardware)
    frames = np.random.default_rng(0).integers(256, size=(8, 12, 12), dtype=np.uint8)
    frames = frames.repeat(FRAME_SIZE // 12, 1).repeat(FRAME_SIZE // 12, 2)
    tokens = trained.tokenizer.encode(frames), copy.deepcopy(trained.tokenizer).cpu().encode(frames)
    differences["tokens"] = Difference(float(np.not_equal(*tokens).mean()), 0.01)
    differences["decoding"] = Difference(_decoding_error(trained, model.eval()), _FP32_TOLERANCE)
    return differences


@torch.no_grad()
def _decoding_error(trained: Trained, reference: Mhwa) -> float:
    """How far below the best logit the imagined tokens are, by a pass on the CPU with no cache."""
    tokens, actions, frames, games = (part.cpu() for part in _imaginer(trained, _ROWS)().history)
    last = int(frames[0]) - 1
    before = last * STEP_TOKENS - 1 + torch.arange(FRAME_TOKENS).expand(_ROWS, -1)
    hidden = reference(tokens, actions, games, before).hidden
    slots = before + 1 - last
    logits = reference.token_readout(hidden, tokens, actions, slots).logits()
    return float((logits.amax(-1) - logits.gather(2, tokens[:, last, :, None])[..., 0]).mean())


def measure_speed(
    config: Config, hardware: Hardware, rounds: int, peak_tflops: float | None
) -> dict[str, float]:
    config = replace(config, loss=replace(config.loss, world_only_updates=0))
    device, windows = hardware.device, _windows(config, config.train.batch_size)
    gflops = count_cost(config)["train_gflops_per_sequence"]
    trained = _trained(config, untrained_model(config), hardware)
    updater = Updater(trained.model, config, hardware)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    rate = config.train.batch_size / _seconds(lambda: updater.update(windows), rounds)
    memory, tflops = _peak_bytes(device), rate * gflops / 1000

    size = 8192 if device.type == "cuda" else 2048
    square = torch.randn(size, size, device=device)
    square = square.bfloat16() if hardware.bf16 else square
    product_tflops = 2 * size**3 / 1e12 / _seconds(lambda: square @ square, 2 * rounds)
    return {
        "sequences_per_second": rate,
        "tflops": tflops,
        "matrix_product_tflops": product_tflops,
        "share_of_matrix_product": tflops / product_tflops,
        **({"share_of_peak": tflops / peak_tflops} if peak_tflops else {}),
        "peak_memory_gb": memory / 1e9,
        "days_for_896m_sequences": _PAPER_SEQUENCES / rate / _SECONDS_PER_DAY,
        "imagined_step_ms": 1000 * _seconds(_imaginer(trained, 1), rounds),
    }


def _windows(config: Config, count: int) -> Windows:
    length = window_length(config.model.context_frames, config.loss)
    return Windows.random(count, length, config.tokenizer.vocabulary)


def _trained(config: Config, model: Mhwa, hardware: Hardware) -> Trained:
    tokenizer = new_tokenizer(config.tokenizer).to(hardware.device)
    return Trained(config, model.to(hardware.device), tokenizer, hardware)


def _imaginer(trained: Trained, rows: int) -> Callable[[], Nodes]:
    """Reads a history and imagines one step from it."""
    config, model = trained.config, trained.model.eval()
    world = Imagination(model, config.acting_frames, config.plan.draft)
    given = _windows(config, rows).steps(0, world.window - 1).to(trained.hardware.device)
    history = History(given.tokens, given.actions, given.valid.sum(1), given.games)
    return lambda: world.step(world.start(history), given.actions[:, -1, None, None]).nodes


def _seconds(job: Callable[[], object], rounds: int) -> float:
    return in_turn({"job": job}, rounds, warm_up=2)["job"]  # The first two compile and allocate.


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return resident if sys.platform == "darwin" else resident * 1024
