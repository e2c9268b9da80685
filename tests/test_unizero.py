import copy
import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa import MhwaError
from lzero_mhwa.envs.visual_match import VisualMatch
from lzero_mhwa.lightzero.agents import load_agent
from lzero_mhwa.lightzero.entry import train_unizero_mhwa
from lzero_mhwa.lightzero.unizero.conversion import convert
from lzero_mhwa.lightzero.unizero.learning import LatentUpdater, value_targets
from lzero_mhwa.lightzero.unizero.replay import LatentReplay, LatentWindows
from lzero_mhwa.lightzero.unizero.search import LatentAgent, LatentWorld
from lzero_mhwa.lightzero.unizero.trained import LatentTrained
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import load_config
from tests.helpers import run_job

SMALL = [
    *("model.width=16", "model.heads=2", "model.manager_mlp_width=16", "model.worker_mlp_width=16"),
    *(
        "plan.simulations=3",
        "online.envs=2",
        "online.evaluations=1",
        "online.evaluation_episodes=1",
    ),
    *("train.updates=6", "train.batch_size=4", "eval.episodes=2", "device=cpu"),
]


def small(preset, *overrides):
    return load_config([preset], [*SMALL, *overrides])


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    config = small("unizero-cartpole", "online.steps=120", "env.max_episode_steps=18")
    folder = tmp_path_factory.mktemp("cartpole")
    return config, folder, run_job(config, folder)


@pytest.mark.parametrize(
    "changes", [[], ["model.stride=3"], ["model.manager_layers=0", "model.routed=no"]]
)
def test_the_cached_search_steps_equal_whole_forward_passes(changes):
    trained = LatentTrained.new(small("unizero-cartpole", "model.context_frames=7", *changes))
    network, world = trained.model.network, LatentWorld(trained, 0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    latents, actions, steps = (
        torch.rand(3, 7, 16),
        torch.randint(2, (3, 7)),
        torch.tensor([1, 4, 2]),
    )
    rows = torch.arange(3)
    with torch.inference_mode():
        nodes = world.start(latents[:, :4], actions[:, :4], steps)
        for last in steps - 1 + torch.arange(3)[:, None]:
            hidden = network(latents, actions).hidden
            torch.testing.assert_close(
                nodes.hidden[:, 0], hidden[rows, 2 * last], atol=1e-4, rtol=0
            )
            world.step(nodes, 1 - actions[rows, last, None, None])  # A sibling must leave no trace.
            nodes = world.step(nodes, actions[rows, last, None, None]).nodes
            logits = network.heads[0].latent(hidden[rows, 2 * last + 1])
            latents[rows, last + 1] = logits.view(3, 2, 8).softmax(-1).view(3, 16)


def test_an_agent_that_keeps_its_cache_judges_as_a_whole_pass_does():
    trained = LatentTrained.new(
        small("unizero-cartpole", "model.context_frames=9", "plan.history=5")
    )
    network = trained.model.network
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    agent = LatentAgent(trained, "CartPole", Exploration(), seeds=[1, 2, 3])
    for step, envs in enumerate([[0, 1, 2]] * 2 + [[2, 0]] * 2 + [[1, 2]] + [[1]] * 5):
        agent.reset([2] if step == 3 else [])
        priors = agent.act(torch.randn(len(envs), 4), torch.ones(len(envs), 2), envs).priors
        with torch.inference_mode():
            latents, actions, steps = agent.padded_histories(envs)
            hidden = network(latents, actions).hidden[range(len(envs)), 2 * steps - 2]
            np.testing.assert_allclose(
                priors, network.heads[0].policy(hidden).softmax(-1), atol=1e-4
            )


def test_imagining_siblings_together_changes_no_visit():
    visits = []
    for siblings in 1, 3, 4:
        settings = [f"plan.siblings={siblings}", "plan.simulations=30", "plan.max_depth=4"]
        trained = LatentTrained.new(small("unizero-visual-match", *settings))
        for weight in trained.model.parameters():
            torch.nn.init.normal_(weight, std=0.3)
        agent = LatentAgent(trained, "VisualMatch", Exploration())
        steps = [agent.act(torch.rand(5, 3, 5, 5), torch.ones(5, 4), range(5)) for _ in range(3)]
        visits.append([step.visits.tolist() for step in steps])
    assert visits[0] == visits[1] == visits[2]
    assert (np.sum(visits[0], -1) == 30).all()


@given(st.integers(0, 12), st.booleans(), st.integers(1, 5), st.booleans())
def test_value_targets_match_a_plain_loop(end, terminated, steps, whole):
    generator, first = np.random.default_rng(end), 0 if whole else steps
    rewards, values = (
        generator.normal(size=4 + steps) * (np.arange(4 + steps) < end),
        generator.normal(size=20),
    )
    parts = (
        torch.tensor(rewards[None]).float(),
        None,
        torch.tensor([end]),
        torch.tensor([terminated]),
    )
    windows = LatentWindows(None, None, *parts, None)
    given_values = torch.tensor(values[None, first : first + 4]).float()
    returns, known = value_targets(windows, given_values, first, steps, 0.9)
    for t in range(4):
        stop = min(t + steps, end)
        over = terminated and stop == end
        assert known[0, t] == (over or (t < end and first <= stop < first + 4))
        expected = sum(0.9 ** (i - t) * rewards[i] for i in range(t, stop))
        expected += 0 if over else 0.9 ** (stop - t) * values[stop]
        assert not known[0, t] or returns[0, t] == pytest.approx(expected, abs=1e-5)


def test_a_run_stores_its_episodes_reports_and_scores_the_same_again(cartpole):
    config, folder, results = cartpole
    result = results["games"]["CartPole"]
    assert (results["protocol"]["name"], result["human_normalized"]) == ("native", None)
    assert result["returns"] == result["episode_steps"]
    assert load_agent(folder).results()["games"]["CartPole"]["returns"] == result["returns"]
    page = (folder / "report.html").read_text()
    assert all(text in page for text in ("Attention maps", "The prior and the searched policy"))
    insight = RunFolder(folder).read(RunFolder(folder).insight_file("CartPole"))["insight"]
    assert list(insight["attention"]) == ["Manager layer 1", "Worker layer 1", "Worker layer 2"]
    np.testing.assert_allclose(np.sum(insight["attention"]["Worker layer 1"], 1), 1, atol=1e-3)

    replay = LatentReplay(config, RunFolder(folder))
    assert [steps for steps, _ in replay.episodes["CartPole"]] == result["online"]["episode_steps"]
    windows = LatentWindows(*map(torch.cat, zip(*map(replay.batch, range(40)), strict=True)))
    last = windows.observations[:, -1]
    fallen = (last[:, 2].abs() > 0.2094) | (last[:, 0].abs() > 2.4)
    assert torch.equal(fallen, windows.terminated)
    assert set(fallen.tolist()) == {True, False}
    pushed = (windows.observations[:, 1, 1] > windows.observations[:, 0, 1]).long()
    assert torch.equal(pushed[windows.ends > 0], windows.actions[windows.ends > 0, 0])


def test_a_stopped_run_resumes_to_the_same_weights(cartpole, tmp_path, monkeypatch):
    config, folder, results = cartpole
    update = LatentUpdater.update

    def stop_at_three(updater, windows):
        if updater.updates == 3:
            raise KeyboardInterrupt
        return update(updater, windows)

    with monkeypatch.context() as patch:
        patch.setattr(LatentUpdater, "update", stop_at_three)
        with pytest.raises(KeyboardInterrupt):
            run_job(config, tmp_path)
    assert run_job(config, tmp_path) == results
    assert (tmp_path / "model.safetensors").read_bytes() == (
        folder / "model.safetensors"
    ).read_bytes()


def test_the_manager_learns_from_its_own_loss_and_the_target_follows_softly(cartpole):
    config, folder, _ = cartpole
    windows = LatentReplay(config, RunFolder(folder)).batch(0)
    for weight in 0, 1:
        trained = LatentTrained.new(small("unizero-cartpole", f"loss.skip_step_weight={weight}"))
        model = trained.model
        before = model.target.action.weight.clone()
        LatentUpdater(trained).update(windows)
        assert model.network.backbone.manager.blocks[0].mlp[0].weight.grad.any() == bool(weight)
        torch.testing.assert_close(
            model.target.action.weight, before.lerp(model.network.action.weight, 0.05)
        )


def test_several_games_share_a_model_and_have_their_own_heads(tmp_path):
    settings = [
        "games=Pong,Boxing",
        "online.steps=8",
        "env.max_episode_steps=4",
        "train.updates=2",
        "loss.td_steps=1",
    ]
    results = run_job(
        small(
            "unizero-multitask",
            *settings,
            "model.context_frames=3",
            "plan.history=2",
            "plan.max_depth=1",
        ),
        tmp_path,
    )
    assert [game["online"]["episode_steps"] for game in results["games"].values()] == [[4, 4]] * 2
    assert results["protocol"]["name"] == "sticky"
    first, second = (
        heads.value[-1].weight for heads in load_agent(tmp_path).player.trained.model.network.heads
    )
    assert first.any()
    assert not torch.equal(first, second)


def test_lightzeros_own_config_converts(tmp_path):
    stock = import_module("zoo.classic_control.cartpole.config.cartpole_unizero_config")
    main_config, create_config = copy.deepcopy((stock.main_config, stock.create_config))
    create_config.policy.type = "unizero_mhwa"
    main_config.exp_name = str(tmp_path)
    main_config.policy.update(num_simulations=2, batch_size=8, collector_env_num=2)
    main_config.policy.mhwa = {"eval.episodes": 1, "online.evaluations": 0}
    results = train_unizero_mhwa([main_config, create_config], seed=1, max_env_step=20)
    config = RunFolder(tmp_path).config()
    assert (config.model.width, config.train.updates, config.seed) == (64, 5, 1)
    assert results["games"]["CartPole"]["mean_return"] >= 8

    main_config.env.env_id = "CartPole-v1"
    other = convert(main_config, create_config, 20)
    assert (other.tasks, LatentTrained.new(other).model.spaces) == (["Task"], ((4,), "float32", 2))
    memory = import_module("zoo.memory.config.memory_unizero_config")
    config = convert(memory.main_config, memory.create_config, None)
    assert (config.tasks, config.plan.history, config.model.width) == (["VisualMatch"], 76, 256)


@pytest.mark.parametrize("length", [0, 1, 7])
def test_visual_match_pays_only_for_the_remembered_door(length):
    paths = {2: [0, 0, 0, 2, 2, 2, 0], 1: [0, 0, 0, 0], 0: [0, 0, 0, 3, 3, 3, 0]}
    game, cues, halls = VisualMatch(length), set(), set()
    for seed in range(12):
        for channel, path in paths.items():
            cue = int(game.reset(seed)[:, 1, 1].argmax())
            waiting = [game.step(seed % 4) for _ in range(length + 1)]
            *walk, (_, reward, ended) = map(game.step, path)
            assert not any(r or done for _, r, done in waiting + walk)
            assert (reward, ended) == (channel == cue, True)
            cues.add(cue)
            halls.add(waiting[-1][0].tobytes())
    assert (cues, len(halls)) == ({0, 1, 2}, 1)  # The hall gives nothing away.
    game.reset(0)
    assert [game.step(1)[2] for _ in range(length + 16)].index(True) == length + 15


def test_visual_match_keeps_the_cue_in_context_and_trains(tmp_path):
    config = small("unizero-visual-match", "unizero.memory_length=2", "online.steps=30")
    assert (config.plan.history, load_config(["unizero-visual-match-60"]).plan.history) == (18, 76)
    assert set(run_job(config, tmp_path)["games"]["VisualMatch"]["returns"]) <= {0, 1}
    assert (
        LatentReplay(config, RunFolder(tmp_path)).batch(0).observations[:, 0, :, 1, 1].sum(1) == 1
    ).all()


def test_a_zoo_script_puts_presets_on_top_of_its_own(tmp_path):
    script = "zoo.classic_control.cartpole.config.cartpole_unizero_mhwa_config"
    options = ["--preset=smoke", "--preset=flat", "--seed=2", f"--run-dir={tmp_path}"]
    subprocess.run([sys.executable, "-m", script, *options], check=True, timeout=200)
    config = RunFolder(tmp_path).config()
    assert (config.tasks, config.seed, config.model.manager_layers) == (["CartPole"], 2, 0)
    assert "Worker layer 1" in RunFolder(tmp_path).insight_file("CartPole").read_text()


def test_a_damaged_round_is_named(cartpole, tmp_path):
    folder = shutil.copytree(cartpole[1], tmp_path / "copy")
    (folder / "online" / "round-0000001.npz").write_bytes(b"PK")
    with pytest.raises(MhwaError, match=r"round-0000001\.npz is truncated or damaged"):
        LatentReplay(cartpole[0], RunFolder(folder))


@pytest.mark.parametrize(
    "script",
    [
        "atari.config.atari_unizero_mhwa_config",
        "atari.config.atari_unizero_mhwa_multitask_config",
        "classic_control.cartpole.config.cartpole_unizero_mhwa_config",
        "memory.config.memory_unizero_mhwa_config",
    ],
)
def test_the_zoo_scripts_name_the_policy(script):
    assert import_module(f"zoo.{script}").create_config.policy.type == "unizero_mhwa"
