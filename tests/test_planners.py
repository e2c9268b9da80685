import itertools
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa.config import PlanConfig
from lzero_mhwa.lightzero.mcts import tree_search, visit_counts
from lzero_mhwa.planning.beam import beam_search
from lzero_mhwa.planning.world import Transition

ILLEGAL = -torch.inf
PLANNERS = pytest.mark.parametrize("planner", [beam_search, tree_search])


@dataclass
class States:
    ids: torch.Tensor

    def select(self, index):
        return States(self.ids.gather(1, index))

    def join(self, other):
        return States(torch.cat([self.ids, other.ids], 1))


class TableWorld:
    """A known MDP. Each table is (states, actions)."""

    def __init__(self, q, successor, reward, end=None):
        self.q, self.reward = torch.as_tensor(q).float(), torch.as_tensor(reward).float()
        self.successor = torch.as_tensor(successor)
        self.end = torch.zeros_like(self.q) if end is None else torch.as_tensor(end).float()
        self.tried = []

    def q_values(self, nodes):
        return self.q[nodes.ids]

    def step(self, nodes, actions):
        at = nodes.ids[..., None].expand_as(actions).flatten(1), actions.flatten(1)
        self.tried += zip(*(part.flatten().tolist() for part in at), strict=True)
        return Transition(States(self.successor[at]), self.reward[at], self.end[at])


def roots(*states):
    return States(torch.tensor(states)[:, None])


def random_world(seed, states=12, actions=4):
    generator = torch.Generator().manual_seed(seed)
    q, reward, end = torch.rand(3, states, actions, generator=generator)
    successor = torch.randint(states, (states, actions), generator=generator)
    return TableWorld(q, successor, reward - 0.5, end < 0.2)


@PLANNERS
@pytest.mark.parametrize("offset", [0, 25])
def test_planning_finds_the_optimal_action_where_q_is_wrong(planner, offset):
    # In states 0 and 4, Q prefers a small reward now; the other action earns 1 a step later.
    q = torch.tensor([[0.3, 0.1], [0, 0], [0.2, 0.3], [0, 0], [0.1, 0.3]]) + offset
    successor = [[1, 2], [3, 3], [3, 3], [3, 3], [2, 1]]
    reward = torch.tensor([[0.1, 0], [0, 0], [1, 1], [0, 0], [0, 0.1]]) + 0.1 * offset
    assert q[[0, 4]].argmax(1).tolist() == [0, 1]
    assert planner(TableWorld(q, successor, reward), roots(0, 4), PlanConfig(), 0.9).tolist() == [
        1,
        0,
    ]


@PLANNERS
@pytest.mark.parametrize(("ends", "best"), [(0, 0), (1, 1)])
def test_nothing_is_earned_after_a_predicted_end(planner, ends, best):
    q, successor = [[1, 1], [10, 10], [1, 1]], [[1, 2], [1, 1], [2, 2]]
    world = TableWorld(q, successor, [[0, 0], [1, 1], [0.1, 0.1]], [[ends, 0], [0, 0], [0, 0]])
    assert planner(world, roots(0), PlanConfig(), 0.9).tolist() == [best]


@PLANNERS
def test_illegal_actions_are_never_imagined_at_any_depth(planner):
    world = random_world(0)
    world.q[::2, 1:] = world.q[1::2, 0] = ILLEGAL
    world.reward[world.q.isinf()], world.end[:] = 100, 0
    config = PlanConfig(beam_width=4, horizon=3, simulations=30, max_depth=40)
    actions = planner(world, roots(*range(12)), config, 0.9)
    assert world.q[range(12), actions].isfinite().all()
    assert all(world.q[state, action].isfinite() for state, action in world.tried)


@PLANNERS
def test_a_batch_decides_as_its_members_do_alone(planner):
    world, config = random_world(1), PlanConfig(beam_width=3, horizon=3)
    alone = [planner(world, roots(state), config, 0.9).item() for state in range(12)]
    assert planner(world, roots(*range(12)), config, 0.9).tolist() == alone


@PLANNERS
def test_a_large_regret_weight_gives_greedy_play(planner):
    world = random_world(2)
    actions = planner(
        world, roots(*range(12)), PlanConfig(regret_weight=1000, temperature=0.01), 0.9
    )
    assert actions.tolist() == world.q.argmax(1).tolist()


@given(seed=st.integers(0, 999), width=st.integers(1, 4), horizon=st.integers(1, 4))
def test_beam_search_equals_a_plain_loop(seed, width, horizon):
    world = random_world(seed)
    paths = [(0.0, 1.0, 0, None)]  # Rewards so far, weight, state, first action.
    for _ in range(horizon):
        grown = [
            (
                earned + weight * world.reward[state, action],
                weight * 0.9 * (1 - world.end[state, action]),
                world.successor[state, action],
                action if first is None else first,
            )
            for earned, weight, state, first in paths
            for action in world.q[state].topk(width).indices.tolist()
        ]
        paths = sorted(grown, key=lambda p: -(p[0] + p[1] * world.q[p[2]].max()))[:width]
    config = PlanConfig(beam_width=width, horizon=horizon)
    assert beam_search(world, roots(0), config, 0.9).item() == paths[0][3]


def test_mcts_visits_the_best_prior_first():
    world = random_world(3)
    for _ in range(20):
        first = visit_counts(world, roots(*range(12)), PlanConfig(simulations=1), 0.9).floor()
        assert first.argmax(1).tolist() == world.q.argmax(1).tolist()


@pytest.mark.parametrize("flat", [False, True])
def test_mcts_repeats_itself_even_when_every_action_ties(flat):
    world = random_world(4)
    if flat:
        world.q[:], world.reward[:] = 0, 0
    counts = [visit_counts(world, roots(*range(12)), PlanConfig(), 0.9) for _ in range(20)]
    assert all(torch.equal(*pair) for pair in itertools.pairwise(counts))
    assert counts[0].floor().sum(1).tolist() == [20] * 12


def test_an_offset_in_values_does_not_flatten_mcts():
    world, shifted = random_world(5), random_world(5)
    world.end[:] = shifted.end[:] = 0
    shifted.q += 16
    shifted.reward += 8
    counts = (visit_counts(w, roots(*range(12)), PlanConfig(), 0.5) for w in (world, shifted))
    assert torch.equal(*counts)


def test_mcts_imagines_nothing_past_its_depth_or_an_end():
    chain = TableWorld([[0.0]] * 9, [[min(state + 1, 8)] for state in range(9)], [[0.0]] * 9)
    tree_search(chain, roots(0), PlanConfig(max_depth=3), 0.9)
    assert chain.tried == [(0, 0), (1, 0), (2, 0)]
    chain.end[1], chain.tried = 1, []
    tree_search(chain, roots(0), PlanConfig(), 0.9)
    assert chain.tried == [(0, 0), (1, 0)]
