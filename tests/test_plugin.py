import numpy as np
from easydict import EasyDict

from lzero_mhwa import Agent
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.lightzero import upstream
from lzero_mhwa.lightzero.evaluation import compiled_config, evaluate_game
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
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
    assert len(dataset) == 2 * 8 * 150  # Two of each game's ten episodes are held out.

    episode, window = Dataset.open(folder.recorded_dataset("Boxing")).episode(1), dataset[1360]
    assert window.games.tolist() == [1]
    np.testing.assert_array_equal(window.actions[0], episode.actions[10:16])
    np.testing.assert_array_equal(window.rewards[0], episode.rewards[10:16])
    np.testing.assert_array_equal(
        window.tokens[0], policy.trained.tokenizer.encode(episode.frames[10:16])
    )
    batch = [dataset[index] for index in range(0, 2400, 600)]
    first, *_, last = (policy.learn_mode.forward(batch) for _ in range(5))
    assert last["total"] < first["total"]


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
    assert evaluate_game(trained, folder, "Boxing")["returns"] == returns
    assert len(set(returns)) > 1
