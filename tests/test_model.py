from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa.analysis.cost import count_cost
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.learning.losses import balance_loss
from lzero_mhwa.model.attention import take_positions
from lzero_mhwa.model.linear import linear
from lzero_mhwa.model.moe import Experts, Router
from lzero_mhwa.settings import load_config
from tests.helpers import AIDS, lively_model, tiny_config


@given(stride=st.integers(1, 8), position=st.integers(0, 110), aids=st.booleans())
def test_a_token_changes_its_own_position_and_nothing_earlier(stride, position, aids):
    torch.manual_seed(0)
    model = lively_model(f"model.stride={stride}", *(AIDS if aids else []))
    tokens, actions, _, _, _, games, _ = Windows.random(1, 3, 16)
    before = model(tokens, actions, games)
    step, place = divmod(position, 37)
    changed = actions[0, step : step + 1] if place == 36 else tokens[0, step, place : place + 1]
    changed.add_(1).remainder_(16)
    after = model(tokens, actions, games)

    torch.testing.assert_close(after.hidden[:, :position], before.hidden[:, :position])
    assert not torch.allclose(after.hidden[:, position], before.hidden[:, position], atol=1e-4)
    first_aware = -(-position // stride)
    torch.testing.assert_close(
        after.manager_states[:, :first_aware], before.manager_states[:, :first_aware]
    )
    if not aids:  # The frame summary shows the Manager tokens that it would skip.
        manager_noticed = not torch.allclose(after.manager_states, before.manager_states)
        assert manager_noticed == (position % stride == 0)


@pytest.mark.parametrize("aids", [[], AIDS])
def test_a_token_is_predicted_without_seeing_it_or_anything_later(aids):
    model = lively_model(*aids)
    tokens, actions, _, _, _, games, _ = Windows.random(1, 3, 16)
    for slot in 1, 20, 36, 71, 72, 107:
        read = torch.tensor([[slot + slot // 36 - 1]])
        other_tokens, other_actions = tokens.clone(), actions.clone()
        other_tokens.view(-1)[slot:].add_(1).remainder_(16)
        other_actions[:, slot // 36 :].add_(1).remainder_(18)
        first, second = (
            model.token_readout(
                model(t, a, games, read).hidden, t, a, torch.tensor([[slot]])
            ).logits()
            for t, a in ((tokens, actions), (other_tokens, other_actions))
        )
        torch.testing.assert_close(first, second, atol=1e-3, rtol=1e-3)


def test_a_context_is_held_for_one_stride():
    model = lively_model("model.gate_sees_token=false")
    windows = Windows.random(1, 3, 16)
    logits = model(windows.tokens, windows.actions, windows.games).routings[0].logits[0]
    moved = (logits[1:] - logits[:-1]).abs().amax(1) > 1e-5
    assert (moved.nonzero().flatten() + 1).tolist() == list(range(4, 111, 4))


def test_the_gate_is_one_linear_map_of_token_and_context():
    router = Router(tiny_config().model)
    x, z = torch.randn(2, 5, 16)
    weight = torch.cat([router.token_gate.weight, router.context_gate.weight], 1)
    torch.testing.assert_close(router(x, z).logits, torch.cat([x, z], 1) @ weight.T)


def test_reading_some_positions_equals_computing_all():
    model, windows = lively_model(), Windows.random(3, 3, 16)
    read = torch.randint(111, (3, 7))
    inputs = windows.tokens, windows.actions, windows.games
    expected = take_positions(model(*inputs).hidden, read)
    torch.testing.assert_close(model(*inputs, read).hidden, expected, atol=1e-4, rtol=1e-4)


@given(tokens=st.integers(1, 40), chosen=st.integers(1, 4), collapsed=st.booleans())
def test_experts_equal_a_dense_reference_with_gradients(tokens, chosen, collapsed):
    torch.manual_seed(tokens)
    router = Router(tiny_config(f"model.chosen_experts={chosen}").model)
    experts = Experts(4, 16, 24)
    for weight in experts.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    x = torch.randn(tokens, 16, requires_grad=True)
    # One large context for all sends every token the same way and leaves experts idle.
    z = 20 * torch.randn(1, 16).expand(tokens, -1) if collapsed else torch.randn(tokens, 16)

    logits = router(x, z).logits
    cut = logits.sort(descending=True).values[:, chosen - 1 : chosen]
    mix = logits.masked_fill(logits < cut, -torch.inf).softmax(1)
    every_expert = F.gelu(torch.einsum("nd,ehd->neh", x, experts.up))
    dense = torch.einsum("ne,neh,edh->nd", mix, every_expert, experts.down)
    sparse = experts(x, router(x, z))

    torch.testing.assert_close(sparse, dense, atol=1e-5, rtol=1e-4)
    inputs, direction = [x, *experts.parameters(), *router.parameters()], torch.randn_like(x)
    gradients = (torch.autograd.grad(y, inputs, direction) for y in (sparse, dense))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(rows=st.integers(1, 70), outputs=st.sampled_from([511, 512]), biased=st.booleans())
def test_the_few_row_product_equals_the_plain_one(rows, outputs, biased):
    x, weight = torch.randn(rows, 2, 600).transpose(0, 1)[..., :300], torch.randn(outputs, 300)
    bias = torch.randn(outputs) if biased else None
    with torch.no_grad(), patch("torch.get_num_threads", lambda: 4):
        torch.testing.assert_close(
            linear(x, weight, bias), F.linear(x, weight, bias), atol=1e-3, rtol=0
        )


def test_balance_has_the_papers_value_and_rebalances_a_collapsed_router():
    router = Router(tiny_config("model.manager_layers=0").model)
    x, counted = torch.randn(512, 16) + 1, torch.ones(512, dtype=torch.bool)
    with torch.no_grad():
        router.token_gate.weight[:2] += 0.5
    loss, shares = balance_loss([router(x, None)], [counted])
    assert shares.tolist() == [[0.5, 0.5, 0, 0]]
    assert loss.item() == pytest.approx(torch.tensor(2.0).log().item())

    optimizer = torch.optim.Adam(router.parameters(), 0.01)
    for _ in range(200):
        loss, shares = balance_loss([router(x, None)], [counted])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert (shares - 0.25).abs().max() < 0.03


@pytest.mark.parametrize(
    ("preset", "gflops", "millions"),
    [
        ("mhwa-77m", 48.199, 58.5),
        ("jowa-40m", 26.899, 19.11),
        ("jowa-70m", 84.238, 53.35),
        ("jowa-150m", 165.524, 127.78),
    ],
)
def test_presets_have_the_published_cost(preset, gflops, millions):
    cost = count_cost(load_config([preset]))
    assert cost["train_gflops_per_sequence"] == pytest.approx(gflops, rel=0.01)
    assert cost["parameters"] / 1e6 == pytest.approx(millions, rel=0.01)
    idle = 4 * 2 * 2 * 512 * 2048 if preset == "mhwa-77m" else 0
    assert cost["parameters"] - cost["active_parameters"] == idle
    assert cost["tokenizer_parameters"] == 4_047_489
