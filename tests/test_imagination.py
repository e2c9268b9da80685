import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa.model.cache import Slots
from lzero_mhwa.planning.decoding import Drafts, decode_frame
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination
from tests.helpers import AIDS, lively_model


def random_history(lengths, capacity):
    rows = len(lengths)
    tokens, actions = torch.randint(16, (rows, capacity, 36)), torch.randint(18, (rows, capacity))
    return History(tokens, actions, torch.tensor(lengths), torch.arange(rows) % 2)


@torch.no_grad()
def check_step(model, window, before, action, after, q, reward, end):
    """Hold one imagined step of one row against a plain forward pass with no cache.

    If each token is the most likely after those before it, the frame is the one-by-one greedy one.
    """
    count = int(before.frames)
    kept = slice(max(count - window + 1, 0), count)
    tokens = torch.cat([before.tokens[:, kept], after[None, None]], 1)
    actions = torch.cat([before.actions[:, kept][:, :-1], torch.tensor([[action, 0]])], 1)
    hidden = model(tokens, actions, before.games).hidden[:, -38:-1]
    slots = (tokens.shape[1] - 1) * 36 + torch.arange(36)[None]
    logits = model.token_readout(hidden[:, :36], tokens, actions, slots).logits()[0]
    close = {"atol": 2e-3, "rtol": 2e-3}
    torch.testing.assert_close(logits[range(36), after], logits.amax(1), **close)
    torch.testing.assert_close(q, model.q_values(hidden[:, 36:], before.games)[0, 0], **close)
    rewards = model.reward_head(hidden[0, 0]).softmax(0)
    torch.testing.assert_close(reward, rewards[2] - rewards[0], **close)
    torch.testing.assert_close(end, model.end_head(hidden[0, 0]).softmax(0)[1], **close)


def step_and_check(imagination, nodes, tried):
    trees, parents, _ = nodes.hidden.shape
    actions = torch.randint(18, (trees, parents, tried))
    step = imagination.step(nodes, actions)
    outputs = (step.nodes.tokens, imagination.q_values(step.nodes), step.reward, step.end)
    for child, action in enumerate(actions.flatten().tolist()):
        before = nodes.history.rows(torch.tensor([child // tried]))
        results = (output.flatten(0, 1)[child] for output in outputs)
        check_step(imagination.model, imagination.window, before, action, *results)
    return step.nodes


@given(
    stride=st.sampled_from([1, 2, 3, 4, 5, 8, 36]),
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    variant=st.sampled_from([[], AIDS, ["model.manager_layers=0"], ["model.experts=0"]]),
    draft=st.booleans(),
)
def test_a_growing_tree_equals_the_uncached_model(stride, lengths, variant, draft):
    """Rows differ in age, nodes of different depths share a step, and windows slide."""
    torch.manual_seed(stride)
    model = lively_model("model.context_frames=5", f"model.stride={stride}", *variant)
    imagination = Imagination(model, 5, draft)
    nodes = imagination.start(random_history(lengths, 5))
    for parents, tried in (1, 2), (2, 2), (2, 1):
        index = torch.randint(nodes.hidden.shape[1], (len(lengths), parents))
        index[0, 0] = nodes.hidden.shape[1] - 1
        nodes = nodes.join(step_and_check(imagination, nodes.select(index), tried))


@pytest.mark.parametrize("stride", [1, 2, 4, 8])
def test_a_long_rollout_equals_the_uncached_model(stride):
    imagination = Imagination(lively_model("model.context_frames=6", f"model.stride={stride}"), 6)
    nodes = imagination.start(random_history([1, 2], 6))
    for _ in range(7):
        nodes = step_and_check(imagination, nodes, 1)
    assert nodes.history.frames.tolist() == [6, 6]


@pytest.mark.parametrize("variant", [["model.stride=1"], ["model.manager_layers=0"], AIDS])
def test_a_wide_tree_is_read_in_part_and_equals_the_uncached_model(variant):
    imagination = Imagination(lively_model("model.context_frames=5", *variant), 5)
    roots = imagination.start(random_history([1, 2], 5))
    children = step_and_check(imagination, roots, 8)
    with patch.object(Slots, "gathered", autospec=True, side_effect=Slots.gathered) as gathered:
        nodes = step_and_check(imagination, children.select(torch.tensor([[1, 6], [7, 7]])), 2)
        step_and_check(imagination, nodes.select(torch.tensor([[3], [0]])), 1)
    # The longer history, a child and a grandchild, and the step under way.
    sizes = [call.args[1].shape for call in gathered.call_args_list]
    assert (2, 73 + 3 * 37) in sizes


def test_a_roots_q_equals_the_uncached_model():
    model, history = lively_model(), random_history([1, 3, 2], 3)
    imagination = Imagination(model, 3)
    hidden = model(history.tokens, history.actions, history.games).hidden
    expected = model.q_values(hidden[range(3), [35, 109, 72]][:, None], history.games)
    torch.testing.assert_close(imagination.q_values(imagination.start(history)), expected)


def test_children_share_their_parents_keys_and_values():
    imagination = Imagination(lively_model("model.context_frames=5"), 5)
    root = imagination.start(random_history([3], 5))
    children = imagination.step(root, torch.tensor([[[0, 1, 2, 3]]])).nodes
    imagination.step(children, torch.zeros(1, 4, 1).long())
    assert children.store is root.store
    assert root.store.worker.used == 110 + 8 * 37


def test_sampling_follows_the_seed_and_the_distribution_with_or_without_drafts():
    model, history = lively_model(), random_history([2], 3)

    def sample(seed, draft, count=3):
        imagination = Imagination(model, 3, draft)
        sampler, actions = torch.Generator().manual_seed(seed), torch.zeros(1, 1, count).long()
        return imagination.step(imagination.start(history), actions, sampler).nodes.tokens[0]

    assert torch.equal(sample(0, True), sample(0, False))
    assert not torch.equal(sample(0, True), sample(1, True))
    history.actions[0, 1] = 0
    hidden = model(history.tokens, history.actions, history.games).hidden[0, 73]
    firsts = torch.cat([sample(seed, False, 50)[:, 0] for seed in range(8)])
    assert (
        firsts.bincount(minlength=16) / 400 - model.token_head(hidden).softmax(0)
    ).abs().max() < 0.08


def decode_counting(draft, rule, position_cost):
    """Decode with a toy model whose token j is `rule(j, token j - 1)`, and add up the cost."""
    costs = []

    def predict(tokens, start, stop):
        costs.append(1.5 + (stop - start - 1) * position_cost if stop > start + 1 else 1)
        predicted = [
            rule(j, int(tokens[0, j - 1]) if j else 0) for j in range(start, min(stop, 36))
        ]
        return torch.tensor([predicted], dtype=torch.int64)

    return decode_frame(draft, predict, position_cost), costs


@given(st.floats(0.001, 1), st.lists(st.booleans(), min_size=36, max_size=36))
def test_drafts_of_any_quality_give_the_same_tokens_at_a_bounded_cost(position_cost, right):
    def chaotic(place, previous):
        return (previous * 31 + place + 7) % 1009

    exact, one_by_one = decode_counting(torch.zeros(1, 36).long(), chaotic, math.inf)
    draft = exact.where(torch.tensor([right]), 1010)
    tokens, costs = decode_counting(draft, chaotic, position_cost)
    assert torch.equal(tokens, exact)
    assert sum(costs) <= 1.101 * len(one_by_one) == 1.101 * 37


def test_a_draft_takes_the_changes_of_its_own_tree_and_depth():
    roots = random_history([2, 2], 3)
    drafts, imagined = Drafts(roots), roots.last_frame()
    assert torch.equal(drafts.after(roots), roots.last_frame())
    imagined[0, 5], imagined[1, 7] = 20, 21
    drafts.learn(roots, imagined)
    cousins = random_history([2, 3, 1, 2], 3)  # Two in each tree.
    expected = cousins.last_frame()
    expected[0, 5], expected[3, 7] = 20, 21
    assert torch.equal(drafts.after(cousins), expected)


def test_a_later_sibling_is_drafted_from_an_earlier_one(monkeypatch):
    drafted = []

    def decode(draft, *rest):
        drafted.append(draft)
        return decode_frame(draft, *rest)

    monkeypatch.setattr("lzero_mhwa.planning.imagination.decode_frame", decode)
    imagination = Imagination(lively_model(), 3)
    roots = imagination.start(random_history([2, 1], 3))
    first = step_and_check(imagination, roots, 1)
    step_and_check(imagination, roots, 1)
    assert torch.equal(drafted[0], roots.tokens[:, 0])
    assert torch.equal(drafted[1], first.tokens[:, 0])


def test_a_good_draft_needs_two_passes():
    draft = torch.arange(36)[None].index_fill(1, torch.tensor([4, 9, 30]), 99)
    tokens, costs = decode_counting(draft, lambda place, _: place, 0.02)
    assert (tokens.tolist(), len(costs)) == ([list(range(36))], 2)
