from inspect import signature

import numpy as np
import torch
from easydict import EasyDict
from numpy.lib.stride_tricks import sliding_window_view

from lzero_mhwa import Agent
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.lightzero import upstream
from lzero_mhwa.lightzero.agents import as_player
from lzero_mhwa.lightzero.configs import compiled_config, ding_configs
from lzero_mhwa.lightzero.entry import eval_mhwa, train_mhwa
from lzero_mhwa.lightzero.evaluation import evaluate
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.settings import load_config
from lzero_mhwa.trained import Trained
from tests.helpers import lively_run
from zoo.atari.config.atari_mhwa_config import create_config, main_config


def test_the_zoo_configs_compile_and_name_registered_parts():
    cfg = upstream.compile_config(main_config, auto=True, create_cfg=create_config, save_cfg=False)
    assert upstream.POLICY_REGISTRY["mhwa_command"] is upstream.POLICY_REGISTRY[cfg.policy.type]
    assert cfg.policy.collect.data_type in upstream.DATASET_REGISTRY
    env = upstream.ENV_REGISTRY[cfg.env.type](cfg.env)
    observation = env.reset()
    assert env.observation_space.contains(observation["observation"])
    assert (observation["to_play"], observation["timestep"]) == (-1, 0)
    assert env.step(np.array([1])).obs["timestep"] == 1


def test_the_registered_dataset_feeds_the_registered_policy_and_holds_episodes_out(run_copy):
    folder = RunFolder(run_copy)
    cfg = compiled_config(folder.config(), folder)
    dataset, policy = upstream.create_dataset(cfg), upstream.create_policy(EasyDict(cfg.policy))
    assert isinstance(policy.trained.model, upstream.MODEL_REGISTRY["mhwa"])
    windows = dataset.batch(0, 4000)
    for number, game in enumerate(policy.trained.model.games):
        episodes = list(Dataset.open(folder.recorded_dataset(game)))
        whole = windows.valid.all(1) & (windows.games == number)
        drawn = {row.tobytes() for row in windows.actions[whole].numpy()}
        stored = [
            {row.tobytes() for e in part for row in sliding_window_view(e.actions, 6)}
            for part in (episodes[:8], episodes[8:])  # Two of ten episodes are held out.
        ]
        assert drawn <= stored[0]
        assert stored[1] - stored[0]
    batch = [dataset[index] for index in range(4)]
    first, *_, last = (policy.learn_mode.forward(batch) for _ in range(5))
    assert last["total"] < first["total"]


def test_the_stock_offline_pipeline_learns_what_our_entry_learns(run, tmp_path, monkeypatch):
    from ding.entry import serial_pipeline_offline

    monkeypatch.chdir(tmp_path)
    settings = [f"data.paths={run / 'data' / 'Boxing'}", "games=Boxing", "env.max_episode_steps=9"]
    config = load_config(["smoke"], [*settings, "train.updates=8"])
    stock = ding_configs(config)
    stock[0].exp_name = "stock"
    with upstream.quiet_logs():
        policy, _ = serial_pipeline_offline(stock, seed=3)
    ours = ding_configs(config, tmp_path / "ours")
    results = train_mhwa(ours, 3, None, None, 100, 100)
    expected = Trained.load(RunFolder(tmp_path / "ours")).model.state_dict()
    torch.testing.assert_close(policy.trained.model.state_dict(), expected)

    mean, returns = eval_mhwa(stock, 3, None, "stock/ckpt/iteration_8.pth.tar", 2)
    assert returns.shape == (2, 2)
    assert returns[0].tolist() == results["games"]["Boxing"]["returns"]
    assert mean == returns.mean()


def test_the_entries_take_lightzeros_arguments(run, tmp_path):
    from lzero.entry import eval_muzero, train_muzero

    for ours, theirs in (train_mhwa, train_muzero), (eval_mhwa, eval_muzero):
        assert list(signature(ours).parameters) == list(signature(theirs).parameters)
    config = RunFolder(run).config()
    config.data.paths, config.tokenizer.path = [run / "data"], run / "tokenizer.safetensors"
    config.train.learning_rate = config.train.muon_learning_rate = 0.0
    job = ding_configs(config, tmp_path)
    results = train_mhwa(job, model_path=run / "model.safetensors", max_train_iter=2)
    assert RunFolder(tmp_path).checkpoints()[-1].name == "update-0000000002.pt"
    assert (
        results["games"]["Pong"]["returns"] == eval_mhwa(ding_configs(config, run))[1][0].tolist()
    )


def test_the_evaluator_scores_what_a_plain_loop_scores(run):
    folder = RunFolder(run)
    trained = lively_run(run, "eval.episodes=3", "env.max_episode_steps=300")
    agent, emulator = Agent(trained, "Boxing"), AtariGame("Boxing", EnvConfig())
    returns = []
    for index in range(3):
        agent.reset()
        env_seed = derive_seed(0, "evaluate", "Boxing", index)
        frame, total = emulator.reset(derive_seed(env_seed, "play", 0)), 0
        for _ in range(300):
            frame, reward, *_ = emulator.step(agent.act(frame))
            total += reward
        returns.append(total)
    assert evaluate(as_player(trained, folder), "Boxing", trained.config)["returns"] == returns
    assert len(set(returns)) > 1
