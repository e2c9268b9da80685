import copy

import pytest
import torch
import torch.nn.functional as F

from lzero_mhwa.data.windows import Windows
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.losses import compute_losses, sample_slots, total_loss
from lzero_mhwa.learning.muon import orthogonalize
from lzero_mhwa.learning.update import NonFiniteLossError, Updater
from tests.helpers import AIDS, build_model, lively_model, tiny_config

CPU = Hardware.select("cpu", "fp32")
WORKER_LOSSES = {"token", "reward", "end", "td", "cql", "balance"}


def losses_that_reach(module, model, config):
    losses = compute_losses(model, Windows.random(2, 3, 16), config.loss)
    return {
        name
        for name, loss in losses.items()
        if name != "expert_load" and loss.requires_grad
        for gradient in torch.autograd.grad(
            loss, list(module.parameters()), retain_graph=True, allow_unused=True
        )
        if gradient is not None and gradient.any()
    }


def test_the_manager_learns_from_the_skip_step_loss_alone():
    config = tiny_config()
    model = build_model(config)
    manager = model.backbone.manager
    assert losses_that_reach(manager.blocks, model, config) == {"skip_step"}
    assert losses_that_reach(manager.norm, model, config) == {"skip_step"}
    assert losses_that_reach(manager.projector, model, config) == WORKER_LOSSES
    assert losses_that_reach(model.backbone.worker, model, config) == WORKER_LOSSES


def test_without_the_stop_gradient_every_loss_reaches_the_manager():
    config = tiny_config("model.stop_gradient=false")
    model = build_model(config)
    reached = losses_that_reach(model.backbone.manager.blocks, model, config)
    assert reached == {"skip_step", *WORKER_LOSSES}


@pytest.mark.parametrize("stride", [1, 4, 7])
def test_world_and_skip_step_losses_equal_a_plain_loop(stride):
    model, windows = lively_model(f"model.stride={stride}"), Windows.random(1, 3, 16)
    windows.valid[0, 2], windows.terminal[0, 1] = False, True
    output = model(windows.tokens, windows.actions, windows.games)
    ids = torch.cat([windows.tokens, windows.actions[..., None]], 2).flatten()
    hidden, states = output.hidden[0], output.manager_states[0]

    def mean(head, cases):
        return sum(F.cross_entropy(head(x), y) * real for x, y, real in cases) / len(cases)

    observed = [p for p in range(1, 111) if p % 37 != 36]
    signs, ends = windows.rewards[0].sign().long() + 1, windows.terminal[0].long()
    expected = {
        "token": mean(model.token_head, [(hidden[p - 1], ids[p], p < 74) for p in observed]),
        "skip_step": mean(
            model.skip_step_head,
            [(states[p // stride - 1], ids[p], p < 74) for p in observed if p % stride == 0],
        ),
        "reward": mean(
            model.reward_head, [(hidden[37 * t + 36], signs[t], t < 2) for t in range(3)]
        ),
        "end": mean(model.end_head, [(hidden[37 * t + 36], ends[t], t < 2) for t in range(3)]),
    }
    losses = compute_losses(model, windows, tiny_config().loss)
    torch.testing.assert_close({name: losses[name] for name in expected}, expected)


def test_the_total_has_the_papers_weights():
    names = ["token", "reward", "end", "td", "cql", "skip_step", "balance"]
    losses = dict(zip(names, torch.tensor([1.0, 2, 4, 8, 16, 32, 64]), strict=True))
    config = tiny_config().loss
    assert total_loss(losses, config, world_only=True) == pytest.approx(7 + 32 + 6.4)
    assert total_loss(losses, config, world_only=False) == pytest.approx(0.7 + 8 + 1.6 + 32 + 6.4)


def test_sampled_tokens_estimate_the_mean_without_bias():
    one = Windows.random(1, 3, 16)
    one.tokens[0, 1:, 5:] = one.tokens[0, 0, 5:]
    values = torch.rand(108)
    slots, weights = sample_slots(Windows.join([one] * 4000), torch.arange(1, 108), 16)
    estimate = (values[slots] * weights).sum(1).mean()
    torch.testing.assert_close(estimate, values[1:].mean(), rtol=0.02, atol=0)
    assert ((slots >= 36) & (slots % 36 < 5)).float().mean() > 0.45  # They are 9% of the tokens.


def test_padding_changes_no_loss():
    model, windows = lively_model(), Windows.random(2, 3, 16)
    windows.valid[:, 2] = False
    before = compute_losses(model, windows, tiny_config().loss)
    windows.tokens[:, 2], windows.actions[:, 2] = 3, 3
    torch.testing.assert_close(compute_losses(model, windows, tiny_config().loss), before)


def test_micro_batches_give_the_whole_batchs_gradient():
    model, windows = lively_model(), Windows.random(5, 3, 16)
    windows.valid[0, 1:] = False
    gradients = []
    for size in 5, 2:
        config = tiny_config(f"train.micro_batch_size={size}", "loss.balance_weight=0")
        twin = copy.deepcopy(model)
        Updater(twin, config, CPU).update(windows)
        gradients.append([p.grad for p in twin.parameters() if p.requires_grad])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.stride=1"],
        ["model.stride=8"],
        ["model.gate_sees_token=false"],
        ["model.manager_layers=0"],
        ["model.experts=0"],
        ["model.experts=0", "model.manager_layers=0", "model.critic_heads=3"],
        ["loss.balance_weight=0", "loss.skip_step_weight=0", "model.stop_gradient=false"],
        [*AIDS, "loss.scored_tokens=16", "train.muon_learning_rate=0.01"],
        ["precision=bf16"],
        ["precision=bf16", *AIDS],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_variant_learns(overrides, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    config = tiny_config("precision=fp32", "train.learning_rate=0.01", *overrides)
    updater = Updater(
        build_model(config).to(device), config, Hardware.select(device, config.precision)
    )
    windows = Windows.random(2, 3, 16)
    first, *_, last = (updater.update(windows) for _ in range(12))
    assert last["total"] < first["total"] - 0.2


def test_the_critic_waits_for_its_stage_and_its_target_lags():
    config = tiny_config("loss.world_only_updates=1", "train.target_update_every=3")
    model = build_model(config)
    updater, windows = Updater(model, config, CPU), Windows.random(2, 3, 16)
    online, target = next(model.critic.parameters()), next(model.target_critic.parameters())
    same = []
    for _ in range(4):
        updater.update(windows)
        same.append(torch.equal(online, target))
    assert same == [True, False, True, False]


def test_a_non_finite_loss_leaves_the_weights_alone():
    config = tiny_config()
    model, windows = build_model(config), Windows.random(2, 3, 16)
    with torch.no_grad():
        model.reward_head[0].bias[0] = torch.nan
    before = copy.deepcopy(model.backbone.state_dict())
    with pytest.raises(NonFiniteLossError, match="update 1"):
        Updater(model, config, CPU).update(windows)
    torch.testing.assert_close(model.backbone.state_dict(), before, rtol=0, atol=0)


def test_orthogonalize_equals_plain_newton_schulz():
    low_rank = torch.randn(1, 16, 2) @ torch.randn(1, 2, 16)
    matrices = [torch.randn(3, 16, 40), low_rank, torch.zeros(1, 16, 20)]
    for result, matrix in zip(orthogonalize(matrices), matrices, strict=True):
        x = matrix.double() / matrix.norm(dim=(1, 2), keepdim=True).clamp(min=1e-9)
        for _ in range(5):
            gram = x @ x.mT
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
        torch.testing.assert_close(result, x.float(), atol=2e-3, rtol=0)
