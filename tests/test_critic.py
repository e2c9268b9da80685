import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa.data.windows import Windows, WindowSampler
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.losses import compute_losses, window_length
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.learning.value_loss import n_step_returns, project_onto_support
from tests.helpers import build_model, lively_model, records_of, source_of, tiny_config

SUPPORT = torch.linspace(-2, 2, 5)


def project(probabilities, reward, discount):
    arguments = (
        torch.tensor(value, dtype=torch.float32) for value in (probabilities, reward, discount)
    )
    return project_onto_support(*arguments, SUPPORT).tolist()


def test_projection_keeps_mass_that_lands_exactly_on_an_atom():
    assert project([0.125, 0.125, 0.25, 0.5, 0], 1, 1) == [0, 0.125, 0.125, 0.25, 0.5]
    assert project([0.5, 0, 0, 0, 0.5], 0, 1) == [0.5, 0, 0, 0, 0.5]


def test_projection_at_a_terminal_step_is_the_reward():
    assert project([0.5, 0, 0, 0, 0.5], 1, 0) == [0, 0, 0, 1, 0]
    assert project([0.5, 0, 0, 0, 0.5], -0.25, 0) == [0, 0.25, 0.75, 0, 0]


@given(st.lists(st.floats(0.01, 1), min_size=5, max_size=5), st.floats(-6, 6), st.floats(0, 1))
def test_projection_equals_the_definition(weights, reward, discount):
    probabilities, atoms = np.array(weights) / sum(weights), SUPPORT.numpy()
    moved = np.clip(reward + discount * atoms, -2, 2)
    expected = [np.sum(probabilities * np.maximum(1 - abs(moved - atom), 0)) for atom in atoms]
    assert project(probabilities, reward, discount) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("terminated", "discounts", "known"),
    [(True, [0.25, 0, 0], [True] * 3), (False, [0.25] * 3, [True, False, False])],
)
def test_returns_stop_at_a_termination_and_bootstrap_before_a_time_out(
    terminated, discounts, known
):
    sampler = WindowSampler(
        [source_of(0, [records_of([0] * 3, [0] * 3, [5, -3, 1], terminated)])], 5
    )
    returns = n_step_returns(sampler.read(np.array([0]), np.array([0])), 2, 0.5)
    assert [part[0].tolist() for part in returns] == [[0.5, -0.5, 1], discounts, known]


def learn_q(episodes, states, *overrides, updates=400):
    config = tiny_config(
        *("model.context_frames=2", "model.manager_layers=1", "model.worker_layers=1"),
        *("model.value_min=-2", "model.value_max=2", "model.atoms=21", "loss.discount=0.5"),
        *("train.learning_rate=0.005", "train.target_update_every=10", "train.decay_share=0.5"),
        f"train.updates={updates}",
        *overrides,
    )
    model = build_model(config, {"Toy": [0, 1, 2]})
    updater = Updater(model, config, Hardware.select("cpu", "fp32"))
    sampler = WindowSampler([source_of(0, episodes)], window_length(2, config.loss))
    for update in range(updates):
        updater.update(sampler.sample(32, update))
    tokens, games = (
        torch.arange(states).view(-1, 1, 1).expand(-1, 1, 36),
        torch.zeros(states).long(),
    )
    hidden = model.eval()(tokens, games[:, None], games).hidden[:, 35:36]
    return model.q_values(hidden, games)[:, 0, :3].detach()


@pytest.mark.parametrize("bootstrap_pass", [False, True])
def test_q_values_converge_on_a_tiny_mdp(bootstrap_pass):
    # State 0: action 0 leads to state 1, action 1 ends with 0, and action 2 leads to state 2.
    # State 1 ends with 1, -1 or 0. State 2 pays 1 for ever, and is only ever cut by a time-out.
    episodes = [records_of([0, 1], [0, a], [0, r], True) for a, r in enumerate([1, -1, 0])]
    episodes += [records_of([0], [1], [0], True)] * 2
    episodes += [records_of([0, 2, 2], [2, a, a], [0, 1, 1], False) for a in range(3)]
    q = learn_q(episodes, 3, "loss.cql_weight=0", f"loss.bootstrap_pass={bootstrap_pass}")
    expected = torch.tensor([[0.5, 0, 1], [1, -1, 0], [2, 2, 2]])
    torch.testing.assert_close(q, expected, atol=0.12, rtol=0)


def test_cql_lowers_actions_that_the_data_lacks():
    episodes = [records_of([0], [0], [-1], True)]
    plain = learn_q(episodes, 1, "loss.cql_weight=0", updates=100)[0]
    conservative = learn_q(episodes, 1, "loss.cql_weight=1", updates=100)[0]
    assert plain.argmax() != 0
    assert conservative.argmax() == 0
    assert (conservative[1:] < plain[1:] - 1).all()


def test_illegal_actions_take_no_part_in_the_losses():
    model, windows = lively_model(), Windows.random(2, 3, 16)
    windows.games[:], windows.actions[:] = 1, 3
    before = compute_losses(model, windows, tiny_config().loss)
    with torch.no_grad():
        for critic in model.critic, model.target_critic:
            critic.heads[0][-1].bias.view(18, 51)[2, -1] = 100  # UP, which Pong lacks.
    torch.testing.assert_close(compute_losses(model, windows, tiny_config().loss), before)
    windows.games[:] = 0
    assert compute_losses(model, windows, tiny_config().loss)["cql"] > before["cql"] + 5


def test_weighing_by_advantage_imitates_the_rare_action_that_paid():
    episodes = [records_of([0], [1], [-1], True)] * 4 + [records_of([0], [2], [1], True)]
    settings = "loss.cql_weight=3", "loss.cql_temperature=0.1"
    plain, weighed = (
        learn_q(episodes, 1, *settings, f"loss.advantage_scale={scale}", updates=120)
        for scale in (0, 0.3)
    )
    assert (int(plain.argmax()), int(weighed.argmax())) == (1, 2)
