import copy
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import torch

from lzero_mhwa import Dataset, MhwaError
from lzero_mhwa.analysis.comparison import compare
from lzero_mhwa.analysis.methods import Result
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.envs.atari import AtariGame, View
from lzero_mhwa.lightzero import upstream
from lzero_mhwa.lightzero.agents import load_agent
from lzero_mhwa.lightzero.teaching import record_agent
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.settings import load_config
from tests.helpers import mhwa, results_of

SHORT = ["env.max_episode_steps=3", "eval.episodes=2"]


def stock_config(kind):
    module = import_module(f"zoo.atari.config.atari_{kind}_config")
    if hasattr(module, "main_config"):
        return copy.deepcopy((module.main_config, module.create_config))
    with patch("lzero.entry.train_unizero") as entry:
        module.main("PongNoFrameskip-v4", 0)
    return entry.call_args.args[0]


def stock_checkpoint(kind, folder):
    """An experiment folder as LightZero writes it, for its own Atari config at a small size."""
    from ding.config import save_config

    main_config, create_config = stock_config(kind)
    main_config.policy.update(num_simulations=2, device="cpu", cuda=False)
    if kind == "unizero":
        main_config.policy.model.world_model_cfg.update(embed_dim=32, device="cpu")
    with upstream.quiet_logs():
        cfg = upstream.compile_config(
            main_config, auto=True, create_cfg=create_config, save_cfg=False
        )
        save_config(cfg, str(folder / "total_config.py"))
        policy = upstream.create_policy(cfg.policy, enable_field=["learn"])
    (folder / "ckpt").mkdir()
    torch.save({**policy.learn_mode.state_dict(), "last_iter": 7}, folder / "ckpt" / "best.pth.tar")
    return folder / "ckpt" / "best.pth.tar"


def assert_replays(dataset, rules):
    emulator = AtariGame(dataset.game, rules)
    for index, episode in enumerate(dataset):
        first = emulator.reset(
            derive_seed(derive_seed(0, "record", dataset.game, index), "play", 0)
        )
        steps = [emulator.step(action) for action in episode.actions]
        np.testing.assert_array_equal(episode.frames, [first, *(step.frame for step in steps[:-1])])
        assert episode.rewards.tolist() == [step.reward for step in steps]


@pytest.mark.parametrize("kind", ["unizero", "muzero", "efficientzero"])
def test_a_stock_agent_records_our_frames_and_sits_in_our_report(kind, run, tmp_path):
    agent = load_agent(stock_checkpoint(kind, tmp_path), SHORT)
    config = load_config([], [*SHORT, "games=Pong", "data.steps=10"])
    dataset = record_agent(agent, tmp_path / "data", config)
    assert (len(dataset), dataset.legal_actions) == (4, [0, 1, 3, 4, 11, 12])
    assert_replays(dataset, config.env)

    results, ours = agent.results(), results_of(run)
    assert results["games"]["Pong"]["episode_steps"] == [3, 3]
    ours["protocol"]["max_episode_steps"] = 3
    (section,) = compare([Result("a", results), Result("b", ours)])["protocols"]
    assert [method["label"] for method in section["methods"]] == [f"LightZero {kind}", "smoke"]


@pytest.mark.parametrize("gray", [False, True])
def test_the_view_is_what_lightzeros_environment_shows(gray):
    from zoo.atari.envs.atari_lightzero_env import AtariEnvLightZero

    cfg = AtariEnvLightZero.default_config()
    cfg.update(env_id="BoxingNoFrameskip-v4", observation_shape=(3, 64, 64), gray_scale=gray)
    theirs = AtariEnvLightZero(AtariEnvLightZero.create_evaluator_env_cfg(cfg)[0])
    theirs.reset()
    ours = AtariGame("Boxing", EnvConfig(0.0), colour=True)
    ours.reset(0)
    ours._ale.restoreState(theirs._env.unwrapped.ale.cloneState())  # Past its random no-ops.
    for action in [3, 12, 5, 1] * 4:
        ours.step(action)
        shown = theirs.step(action).obs["observation"]
        np.testing.assert_allclose(ours.view(View(64, gray)) / 255, shown, atol=1e-6)


def test_a_stock_config_is_read_and_never_run(tmp_path):
    torch.save({}, tmp_path / "best.pth.tar")
    with pytest.raises(MhwaError, match=r"needs LightZero's total_config\.py"):
        load_agent(tmp_path / "best.pth.tar")
    (tmp_path / "total_config.py").write_text(f"exp_config = open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(MhwaError, match="not a plain LightZero config"):
        load_agent(tmp_path / "best.pth.tar")
    assert not (tmp_path / "ran").exists()


def test_an_mhwa_agent_teaches_and_its_dataset_can_be_extended(run, tmp_path):
    settings = ["env.max_episode_steps=20", "data.epsilon=0.3"]
    options = ["--game=boxing", "--policy", run, "--out", tmp_path / "a", "--steps=50"]
    assert mhwa("data", "collect", *options, *settings).returncode == 0
    assert len(Dataset.open(tmp_path / "a")) == 3
    config = load_config([], [*settings, "games=Boxing", "data.steps=190"])
    extended, at_once = (record_agent(load_agent(run), tmp_path / name, config) for name in "ab")
    assert extended.fingerprint == at_once.fingerprint
    assert_replays(extended, config.env)
    last = load_agent(RunFolder(run).checkpoints()[-1])
    assert record_agent(last, tmp_path / "d", config).fingerprint == at_once.fingerprint
    with pytest.raises(MhwaError, match="not trained on Alien"):
        record_agent(load_agent(run), tmp_path / "c", load_config(["quick"], ["games=Alien"]))
