"""The training objective: total = world + critic + skip-step + balance.

Each term is a mean over all places in the batch, with padding counted as zero, so that the terms
of micro-batches add up to those of the whole batch.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lzero_mhwa.config import LossConfig
from lzero_mhwa.constants import FRAME_TOKENS, STEP_TOKENS
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.learning.value_loss import critic_losses
from lzero_mhwa.model.attention import take_positions
from lzero_mhwa.model.backbone import BackboneOutput
from lzero_mhwa.model.mhwa import Mhwa, action_position, critic_position, slot_position
from lzero_mhwa.model.moe import Routing, expert_load
from lzero_mhwa.model.readout import Readout

# When tokens are sampled, one that changed since the last frame counts this many times more.
_CHANGED_PRIORITY = 30.0


def window_length(context_frames: int, config: LossConfig) -> int:
    return context_frames + (config.td_steps if config.bootstrap_pass else 0)


class BatchPart(NamedTuple):
    """How some windows belong to a larger batch, so that its split does not change the loss."""

    share: float = 1.0
    pool: Callable[[Tensor], Tensor] = lambda counts: counts  # To the batch's expert counts.
    noise: Tensor | None = None  # These windows' rows of `sampling_noise`.


_WHOLE_BATCH = BatchPart()


def sampling_noise(count: int, frames: int, device: torch.device) -> Tensor:
    """Uniform numbers (B, 2, slots) that choose the Worker's and the Manager's scored tokens."""
    return torch.rand(count, 2, frames * FRAME_TOKENS, device=device)


class _Pass(NamedTuple):
    output: BackboneOutput
    hidden: Tensor  # (B, R, D): at each frame, each action, and before each of the slots
    slots: Tensor
    slot_weights: Tensor
    counted: list[Tensor]  # For each routing, the tokens that are not padding.


def _run(model: Mhwa, seen: Windows, config: LossConfig, noise: Tensor | None) -> _Pass:
    (batch, frames), device = seen.actions.shape, seen.games.device
    steps = torch.arange(frames, device=device).expand(batch, -1)
    every_slot = torch.arange(1, frames * FRAME_TOKENS, device=device)
    noise = None if noise is None else noise[:, 0]
    slots, slot_weights = sample_slots(seen, every_slot, config.scored_tokens, noise)
    read = torch.cat([critic_position(steps), action_position(steps), slot_position(slots) - 1], 1)
    output = model(seen.tokens, seen.actions, seen.games, read if config.scored_tokens else None)
    hidden = output.hidden if config.scored_tokens else take_positions(output.hidden, read)
    counted = [seen.valid.repeat_interleave(STEP_TOKENS, 1)] * len(output.routings)
    if counted and config.scored_tokens:
        counted[-1] = counted[-1].gather(1, read)
    return _Pass(output, hidden, slots, slot_weights, counted)


@torch.no_grad()
def count_choices(
    model: Mhwa, windows: Windows, config: LossConfig, noise: Tensor | None
) -> Tensor:
    """The tokens (layers, E) that `compute_losses` would send to each expert."""
    run = _run(model, windows.steps(0, model.config.context_frames), config, noise)
    return _loads(run.output.routings, run.counted)[0]


def compute_losses(
    model: Mhwa, windows: Windows, config: LossConfig, part: BatchPart = _WHOLE_BATCH
) -> dict[str, Tensor]:
    """Return each unweighted term, and `expert_load` (layers, E) if there are experts."""
    frames = model.config.context_frames
    seen = windows.steps(0, frames)
    output, hidden, slots, slot_weights, counted = _run(model, seen, config, part.noise)
    at_frames, at_actions, at_slots = hidden.split([frames, frames, slots.shape[1]], 1)

    tokens = model.token_readout(at_slots, seen.tokens, seen.actions, slots)
    step_weights = seen.valid * seen.real[:, None] / frames
    losses = {
        "token": _cross_entropy(tokens, _tokens_at(seen, slots), slot_weights),
        "reward": _cross_entropy(
            Readout.of(model.reward_head, at_actions), seen.rewards.sign().long() + 1, step_weights
        ),
        "end": _cross_entropy(
            Readout.of(model.end_head, at_actions), seen.terminal.long(), step_weights
        ),
    }

    if config.bootstrap_pass:
        later = windows.steps(config.td_steps, config.td_steps + frames)
        with torch.no_grad():
            read = critic_position(torch.arange(frames, device=slots.device)).expand(len(slots), -1)
            later_states = model(later.tokens, later.actions, later.games, read).hidden
    else:
        at_frames, later_states = at_frames[:, :-1], at_frames[:, 1:]
    losses |= critic_losses(model, windows, at_frames, later_states, config)

    if output.manager_states is not None:
        losses["skip_step"] = _skip_step_loss(
            model, seen, output.manager_states, config, part.noise
        )
    if output.routings:
        losses["balance"], losses["expert_load"] = balance_loss(output.routings, counted, part)
    return losses


def total_loss(losses: dict[str, Tensor], config: LossConfig, world_only: bool) -> Tensor:
    world = losses["token"] + losses["reward"] + losses["end"]
    if world_only:
        total = world
    else:
        total = config.world_weight * world + losses["td"] + config.cql_weight * losses["cql"]
    for name, weight in ("skip_step", config.skip_step_weight), ("balance", config.balance_weight):
        if weight and name in losses:
            total = total + weight * losses[name]
    return total


def _loads(routings: list[Routing], counted: list[Tensor]) -> list[Tensor]:
    loads = [expert_load(*layer) for layer in zip(routings, counted, strict=True)]
    return [torch.stack(column) for column in zip(*loads, strict=True)]


def balance_loss(
    routings: list[Routing], counted: list[Tensor], part: BatchPart = _WHOLE_BATCH
) -> tuple[Tensor, Tensor]:
    """KL(share of choices || uniform), averaged over layers, and those shares (layers, E).

    The shares are counts and have no gradient, so it flows through the mean gate probabilities.
    """
    counts, mass = _loads(routings, counted)
    counts = part.pool(counts)
    tokens = counts.sum(1, keepdim=True)
    shares, probabilities = counts / tokens, mass / (tokens * part.share)
    straight_through = shares + (probabilities - probabilities.detach())
    # The floor keeps the pull toward an unused expert finite; its term is still zero.
    log_ratio = (shares.clamp(min=1e-6) * shares.shape[1]).log()
    return (straight_through * log_ratio).sum(1).mean(), shares


def sample_slots(
    windows: Windows, candidates: Tensor, count: int, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Choose `count` of the observation tokens `candidates` (N,) in each window, or all with 0.

    Returns slots and weights, both (B, R), such that the weighted sum of any value is an unbiased
    estimate of its mean over the candidates. Most of an Atari frame stands still, so this is
    priority sampling (Duffield, Lund and Thorup, 2007) in favour of the tokens that change.
    """
    weights = windows.valid[:, candidates // FRAME_TOKENS] * windows.real[:, None]
    weights = weights / len(candidates)
    if not 0 < count < len(candidates):
        return candidates.expand(len(weights), -1), weights
    changed = F.pad(windows.tokens[:, 1:] != windows.tokens[:, :-1], (0, 0, 1, 0))
    importance = torch.where(changed.flatten(1)[:, candidates], _CHANGED_PRIORITY, 1.0)
    uniform = torch.rand_like(importance) if noise is None else noise[:, candidates]
    priorities, picks = (importance / (1 - uniform)).topk(count + 1)
    picks, threshold = picks[:, :-1], priorities[:, -1:]
    inclusion = (importance.gather(1, picks) / threshold).clamp(max=1)
    return candidates[picks], weights.gather(1, picks) / inclusion


def _skip_step_loss(
    model: Mhwa, seen: Windows, states: Tensor, config: LossConfig, noise: Tensor | None
) -> Tensor:
    """Manager state m predicts the token at position (m + 1) k, unless that is an action."""
    assert model.skip_step_head is not None
    stride = model.config.stride
    candidates = _slots_on_stride(seen.tokens.shape[1], stride, states.device)
    noise = None if noise is None else noise[:, 1]
    slots, weights = sample_slots(seen, candidates, -(-config.scored_tokens // stride), noise)
    before = take_positions(states, slot_position(slots) // stride - 1)
    return _cross_entropy(
        Readout.of(model.skip_step_head, before), _tokens_at(seen, slots), weights
    )


@cache  # Choosing them anew would wait for the device.
def _slots_on_stride(frames: int, stride: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        slots = torch.arange(1, frames * FRAME_TOKENS, device=device)
        return slots[slot_position(slots) % stride == 0]


def _tokens_at(windows: Windows, slots: Tensor) -> Tensor:
    return windows.tokens.flatten(1).gather(1, slots)


def _cross_entropy(readout: Readout, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum over each window's places (B, R), averaged over windows."""
    return (readout.cross_entropy(targets) * weights).sum() / len(weights)
