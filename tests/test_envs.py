import os
import warnings

import gymnasium
import numpy as np
import pytest
from ale_py import Action

from lzero_mhwa import MhwaError
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.joystick import joystick_action
from lzero_mhwa.envs.recording import play_episode, record_dataset
from lzero_mhwa.envs.workers import map_in_order
from lzero_mhwa.games import all_games, find_game
from lzero_mhwa.seeding import derive_seed


@pytest.mark.parametrize(
    "name", ["MsPacman", "ms_pacman", "MsPacmanNoFrameskip-v4", "ALE/MsPacman-v5"]
)
def test_a_game_has_many_spellings(name):
    assert find_game(name).name == "MsPacman"


def test_every_game_starts_and_takes_its_actions():
    assert len(all_games()) == 104
    for game in all_games():
        emulator = AtariGame(game, EnvConfig())
        emulator.reset(0)
        assert emulator.step(emulator.legal_actions[-1]).frame.shape == (84, 84)


def test_joystick_ids_are_ales():
    for x, across in (-1, "LEFT"), (0, ""), (1, "RIGHT"):
        for y, down in (-1, "UP"), (0, ""), (1, "DOWN"):
            for fire, button in (False, ""), (True, "FIRE"):
                assert Action(joystick_action(x, y, fire)).name == (
                    down + across + button or "NOOP"
                )


def test_frames_equal_gymnasiums_version_of_the_recipe():
    """Making the environment by name also shows that ale-py finds the ROMs through us."""
    with warnings.catch_warnings(action="ignore"):
        raw = gymnasium.make("AsterixNoFrameskip-v4", full_action_space=True)
    reference = gymnasium.wrappers.AtariPreprocessing(raw, noop_max=0)
    emulator = AtariGame("Asterix", EnvConfig(sticky_actions=0))
    np.testing.assert_array_equal(emulator.reset(0), reference.reset(seed=0)[0])
    rewards = []
    for action in np.random.default_rng(0).choice(emulator.legal_actions, 150):
        frame, reward, *_ = reference.step(action)
        step = emulator.step(action)
        np.testing.assert_array_equal(step.frame, frame)
        rewards.append((step.reward, reward))
    assert all(ours == theirs for ours, theirs in rewards)
    assert max(rewards)[0] == 50


def test_sticky_actions_follow_the_seed():
    emulator = AtariGame("Boxing", EnvConfig())

    def frames(seed):
        emulator.reset(seed)
        return np.stack([emulator.step(2 + step % 4).frame for step in range(40)])

    first, other, again = frames(1), frames(2), frames(1)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_recorded_frames_actions_and_rewards_replay_in_the_emulator(tmp_path):
    dataset = record_dataset(tmp_path, "boxing", 1, "scripted", EnvConfig(), seed=3)
    episode, emulator = dataset.episode(0), AtariGame("Boxing", EnvConfig())
    frame = emulator.reset(derive_seed(3, "record", "Boxing", 0))
    for t, action in enumerate(episode.actions):
        np.testing.assert_array_equal(episode.frames[t], frame)
        frame, reward, terminated, _ = emulator.step(action)
        assert (reward, terminated) == (episode.rewards[t], t == len(episode) - 1)
    assert episode.terminated
    assert episode.rewards.max() == 2


def test_extending_a_dataset_equals_recording_it_at_once(tmp_path):
    protocol = EnvConfig(max_episode_steps=20)
    record_dataset(tmp_path / "a", "Seaquest", 30, "auto", protocol, 0)
    extended = record_dataset(tmp_path / "a", "Seaquest", 90, "auto", protocol, 0)
    at_once = record_dataset(tmp_path / "b", "Seaquest", 90, "auto", protocol, 0)
    assert extended.fingerprint == at_once.fingerprint
    assert [(len(episode), episode.terminated) for episode in extended] == [(20, False)] * 5
    with pytest.raises(MhwaError, match="no scripted player"):
        record_dataset(tmp_path / "c", "Seaquest", 30, "scripted", protocol, 0)


@pytest.mark.parametrize("game", ["Boxing", "Pong", "Breakout", "Freeway"])
def test_scripts_beat_random_play_and_vary_in_skill(game):
    def score(policy, index):
        episode = play_episode(game, policy, EnvConfig(max_episode_steps=900), 0, index)
        return episode.rewards.sum()

    best, sloppy = score("scripted", 4), score("scripted", 5)
    assert best > max(sloppy, score("random", 0) + 4)


def die_at_three(index):
    if index == 3:
        os._exit(1)
    return bytes([index])


def test_a_dead_worker_is_an_error_and_not_a_hang():
    results = map_in_order(die_at_three, range(1, 9), cores=2)
    with pytest.raises(MhwaError, match="process died"):
        list(results)
