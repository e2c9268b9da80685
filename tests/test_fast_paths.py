"""Each shortcut in the model against the plain way."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa.analysis import device_check
from lzero_mhwa.config import EnvConfig, TokenizerConfig
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.recording import play_episode
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.model import dropout
from lzero_mhwa.model.moe import Experts, Router
from lzero_mhwa.model.readout import Readout
from lzero_mhwa.planning.imagination import Imagination
from lzero_mhwa.tokenizer import distinct
from lzero_mhwa.tokenizer.storage import new_tokenizer
from tests.helpers import ROOT, json_from, lively_model, tiny_config
from tests.test_imagination import random_history, step_and_check

CPU = Hardware.select("cpu", "fp32")


def assert_same_with_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(found)
    gradients = (torch.autograd.grad(y, inputs, direction) for y in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.9])
def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed(rate):
    ones = torch.ones(1001, 999)
    torch.manual_seed(1)
    first, second = dropout.dropout(ones, rate), dropout.dropout(ones, rate)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=2e-3)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=2e-3)
    torch.manual_seed(1)
    torch.testing.assert_close(dropout.dropout(ones, rate, add_to=ones), first + 1)


@pytest.mark.parametrize("length", [1, 64, 65, 296])
def test_attention_in_blocks_equals_the_whole_square(length, monkeypatch):
    masks, draw = [], dropout.keep_mask
    monkeypatch.setattr(dropout, "keep_mask", lambda *a: masks.append(draw(*a)) or masks[-1])
    inputs = query, key, value = [torch.randn(2, 3, length, 8, requires_grad=True) for _ in "qkv"]
    found = dropout.attend(query, key, value, None, 0.25)
    kept = torch.cat([F.pad(mask, (0, length - mask.shape[2])) for mask, _ in masks], 1)
    scores = (query @ key.mT / 8**0.5).masked_fill(torch.ones(length, length).triu(1) > 0, -1e9)
    expected = (scores.softmax(-1) * kept.view(scores.shape) / 0.75) @ value
    assert_same_with_gradients(found, expected, inputs)


@given(rows=st.integers(1, 9), classes=st.integers(2, 40), scale=st.sampled_from([1, 30]))
def test_the_fused_loss_equals_cross_entropy_even_when_probabilities_underflow(
    rows, classes, scale
):
    torch.manual_seed(rows)
    shapes = (2, rows, 5), (classes, 5), (classes,)
    inputs = x, weight, bias = [torch.randn(shape, requires_grad=True) for shape in shapes]
    targets = torch.randint(classes, (2, rows))
    expected = F.cross_entropy(F.linear(x * scale, weight, bias).mT, targets, reduction="none")
    assert_same_with_gradients(
        Readout(x * scale, weight, bias).cross_entropy(targets), expected, inputs
    )


@given(tokens=st.integers(1, 20), hidden=st.sampled_from([24, 21]), training=st.booleans())
def test_every_way_to_mix_experts_agrees(tokens, hidden, training):
    torch.manual_seed(tokens)
    experts, x = Experts(4, 16, hidden).train(training), torch.randn(tokens, 16, requires_grad=True)
    _, chosen, weights = Router(tiny_config().model)(x.detach(), torch.randn(tokens, 16))
    ways = (mix(10 * x, chosen, weights.detach()) for mix in (experts.mix_chosen, experts.mix_all))
    assert_same_with_gradients(*ways, [x, *experts.parameters()])


def record_without_a_gpu(call):
    """Like a CUDA graph, a replay has no arguments and writes its result in place."""
    result = call()
    return lambda: result.copy_(call()), result


@pytest.mark.parametrize("variant", [[], ["model.manager_layers=0"], ["model.experts=0"]])
def test_replayed_decoding_equals_the_uncached_model_and_follows_the_weights(variant):
    model = lively_model("model.context_frames=5", *variant)
    model.backbone.replay_decoding(record_without_a_gpu)
    imagination = Imagination(model, 5)
    for _ in range(2):
        nodes = step_and_check(imagination, imagination.start(random_history([1, 3, 2], 5)), 2)
        step_and_check(imagination, nodes, 1)
        model.load_state_dict(lively_model("model.context_frames=5", *variant).state_dict())
    assert all(len(block.replayer._recordings) > 1 for block in model.backbone.blocks())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_compiled_update_equals_the_eager_one(precision, monkeypatch):
    graphs, compile_ = [], torch.compile

    def trace(graph, inputs):  # Generating C++ too would take minutes.
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend=trace))
    model, windows, hardware = (
        lively_model(),
        Windows.random(2, 3, 16),
        Hardware.select("cpu", precision),
    )
    eager, compiled = (
        Updater(copy.deepcopy(model), tiny_config(f"compile={flag}"), hardware).update(windows)
        for flag in (False, True)
    )
    assert compiled == pytest.approx(eager, rel=0.05 if hardware.bf16 else 1e-4)
    if hardware.bf16:  # As on a GPU: a whole layer, experts included, is one graph.
        assert any("grouped_mm" in g.code and "dot_product_attention" in g.code for g in graphs)


@pytest.mark.parametrize("slot_bits", [20, 11])
def test_encoding_by_distinct_rows_equals_the_plain_encoder(slot_bits, monkeypatch):
    monkeypatch.setattr(distinct, "_SLOT_BITS", slot_bits)  # With few, twins are often missed.
    monkeypatch.setattr(distinct, "_WORTHWHILE_SHARE", 0.99)
    tokenizer = new_tokenizer(TokenizerConfig(channels=8, code_width=16))
    for parameter in tokenizer.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    played = play_episode("Seaquest", "random", EnvConfig(max_episode_steps=60), 0, 0).frames
    noise = np.random.default_rng(0).integers(256, size=(1, 84, 84), dtype=np.uint8)
    frames = torch.from_numpy(np.concatenate([played[::20], noise, noise * 0]))
    with torch.no_grad():
        found, expected = tokenizer.latents_by_distinct_rows(frames), tokenizer.latents(frames)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_check_passes_on_this_machine_and_reports_speed():
    facts = json_from("check", "--preset=smoke", "--rounds=1", "--peak-tflops=2")
    assert facts["share_of_peak"] == pytest.approx(facts["tflops"] / 2)
    days = facts["days_for_896m_sequences"]
    assert days * 86_400 * facts["sequences_per_second"] == pytest.approx(896e6)
    assert {"error_gradient_fp32", "error_tokens", "error_decoding"} <= facts.keys()


def test_the_check_notices_wrong_decoding(monkeypatch):
    config = tiny_config("tokenizer.kind=patch")
    assert device_check.compare_with_cpu(config, CPU)["decoding"].found == 0
    monkeypatch.setattr("lzero_mhwa.planning.imagination.decode_frame", lambda draft, *_: draft)
    found, tolerance = device_check.compare_with_cpu(config, CPU)["decoding"]
    assert not found <= tolerance


def test_every_benchmark_imports():
    names = ", ".join(path.stem for path in (ROOT / "benchmarks").glob("*.py"))
    command = [sys.executable, "-c", f"import {names}"]
    process = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
