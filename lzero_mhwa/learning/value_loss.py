"""The critic's loss: C51 on n-step returns, plus CQL."""

from typing import NamedTuple

import torch
from torch import Tensor

from lzero_mhwa.config import LossConfig
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.model.mhwa import Mhwa

_MOST_WEIGHT = 5.0


def project_onto_support(
    probabilities: Tensor, rewards: Tensor, discounts: Tensor, support: Tensor
) -> Tensor:
    """The distribution of `reward + discount * Z` on the atoms.

    `probabilities` (..., atoms) describes Z; `rewards` and `discounts` are (...).
    """
    last = len(support) - 1
    moved = rewards[..., None] + discounts[..., None] * support
    index = ((moved - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    # Always sharing between `lower` and `lower + 1` keeps the mass that lands exactly on an atom.
    lower = index.floor().clamp(max=last - 1)
    upper_mass = probabilities * (index - lower)
    projected = torch.zeros_like(probabilities)
    projected.scatter_add_(-1, lower.long(), probabilities - upper_mass)
    return projected.scatter_add_(-1, lower.long() + 1, upper_mass)


class Returns(NamedTuple):
    """For each step: `rewards + discounts * value(the frame n steps later)`, where `known`."""

    rewards: Tensor
    discounts: Tensor
    known: Tensor


def n_step_returns(windows: Windows, steps: int, discount: float) -> Returns:
    """Returns of clipped rewards for all but the last `steps` steps of each window."""
    powers = discount ** torch.arange(steps, device=windows.rewards.device)
    rewards = (windows.rewards.sign()[:, :-1].unfold(1, steps, 1) * powers).sum(-1)
    ended = windows.terminal[:, :-1].unfold(1, steps, 1).any(-1)
    # A time-out is not an end: steps before it bootstrap, as far as later frames were stored.
    known = ended | windows.valid[:, steps:]
    return Returns(rewards, ~ended * discount**steps, known)


def critic_losses(
    model: Mhwa, windows: Windows, states: Tensor, later_states: Tensor, config: LossConfig
) -> dict[str, Tensor]:
    """`states` (B, S, D) are the first S steps' and `later_states` are `td_steps` further on."""
    steps = states.shape[1]
    critic = model.critic
    with torch.no_grad():
        returns = n_step_returns(windows, config.td_steps, config.discount)
        later = model.target_critic(later_states).exp().mean(0)  # (B, S, 18, atoms)
        best = model.only_legal(critic.expectation(later), windows.games).argmax(-1)
        later = later.take_along_dim(best[..., None, None], -2).squeeze(-2)
        target = project_onto_support(later, returns.rewards, returns.discounts, critic.support)

    log_probabilities = critic(states)  # (heads, B, S, 18, atoms)
    taken = windows.actions[None, :, :steps, None]
    taken_log_probabilities = log_probabilities.take_along_dim(taken[..., None], -2).squeeze(-2)
    cross_entropy = -(target * taken_log_probabilities).sum(-1)

    q = critic.expectation(log_probabilities.exp())  # (heads, B, S, 18)
    taken_q = q.take_along_dim(taken, -1).squeeze(-1)
    soft_maximum = model.only_legal(q / config.cql_temperature, windows.games).logsumexp(-1)
    valid = windows.valid[:, :steps]
    weights: Tensor = valid
    if config.advantage_scale:
        # The penalty makes the critic imitate the data. This has it imitate what went well.
        best_q = model.only_legal(q.detach().mean(0), windows.games).amax(-1)
        advantage = (critic.expectation(target) - best_q) * returns.known
        weights = valid * (advantage / config.advantage_scale).exp().clamp(max=_MOST_WEIGHT)
    return {
        "td": (cross_entropy * returns.known).mean(),
        "cql": ((soft_maximum - taken_q / config.cql_temperature) * weights).mean(),
        "q_value": (taken_q.detach() * valid).mean(),
    }
