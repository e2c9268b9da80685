import warnings

import numpy as np
import pygame
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from skimage.metrics import structural_similarity

from lzero_mhwa import Agent, Dataset, DreamEnv, MhwaError
from lzero_mhwa.analysis.drift import roll_out
from lzero_mhwa.dream_viewer import play_with_keyboard
from tests.helpers import lively_run


@pytest.fixture(scope="module")
def boxing(run):
    return Dataset.open(run / "data" / "Boxing")


def test_greedy_play_is_the_best_q_on_the_last_frames(run, boxing):
    trained, frames = lively_run(run), boxing.episode(0).frames[:12]
    agent, model = Agent(trained, "Boxing"), trained.model
    actions = [agent.act(frame) for frame in frames]
    tokens, game = torch.from_numpy(trained.tokenizer.encode(frames)), torch.tensor([1])
    for t, action in enumerate(actions):
        seen = slice(max(t - 2, 0), t + 1)
        hidden = model(tokens[None, seen], torch.tensor([actions[seen]]), game).hidden
        assert action == model.q_values(hidden[:, -2:-1], game).argmax()
    assert len(set(actions)) > 2


@pytest.mark.parametrize("planner", ["greedy", "beam", "mcts"])
def test_environments_that_reset_at_different_times_act_as_if_alone(run, boxing, planner):
    trained = lively_run(run, f"eval.planner={planner}")
    first, second = (boxing.episode(index).frames[20:26] for index in range(2))
    agent, together = Agent(trained, "Pong"), []
    for t in range(6):
        if t == 4:
            agent.reset([7])
        together.append(agent.act(np.stack([first[t], second[t]]), envs=[3, 7]).tolist())

    def alone(frames):
        agent.reset()
        return [agent.act(frame) for frame in frames]

    expected = zip(alone(first), alone(second[:4]) + alone(second[4:]), strict=True)
    assert together == [list(pair) for pair in expected]
    assert set(np.ravel(together)) <= {0, 1, 3, 4, 11, 12}


def test_an_agent_refuses_what_it_would_misread(run):
    with pytest.raises(MhwaError, match="name one"):
        Agent.load(run)
    with pytest.raises(MhwaError, match="not trained on Alien"):
        Agent.load(run, "alien")
    agent = Agent.load(run, "pong", planner="beam")
    for frames in np.zeros((84, 84)), np.zeros((210, 160, 3), np.uint8):
        with pytest.raises(MhwaError, match="uint8 of shape"):
            agent.act(frames)
    with pytest.raises(MhwaError, match="distinct"):
        agent.act(np.zeros((2, 84, 84), np.uint8), [0, 0])


@pytest.mark.parametrize("sample", [False, True])
def test_the_dream_is_a_gymnasium_environment_that_follows_its_seed(run, sample):
    dream = DreamEnv.load(run, "Boxing", sample=sample, render_mode="rgb_array")
    with warnings.catch_warnings(action="ignore"):
        check_env(dream)

    def frames(seed):
        dream.reset(seed=seed)
        return [dream.step(3)[0] for _ in range(4)]

    assert np.array_equal(frames(1), frames(1))
    assert not np.array_equal(frames(1), frames(2))


def test_drift_is_the_dream_from_four_held_out_frames(run, boxing):
    trained = lively_run(run, "eval.drift_windows=3")
    rollouts, dream = roll_out(trained, "Boxing", [boxing]), DreamEnv(trained, "Boxing")
    held_out = [boxing.episode(index) for index in (-2, -1)]
    for real, imagined in zip(rollouts.real, rollouts.imagined, strict=True):
        (actions,) = (
            episode.actions[t : t + 8]
            for episode in held_out
            for t in range(len(episode))
            if np.array_equal(episode.frames[t : t + 8], real)
        )
        dream.reset(options={"frames": real[:4], "actions": actions[:3]})
        np.testing.assert_array_equal([dream.step(action)[0] for action in actions[3:7]], imagined)
    errors, real = rollouts.errors(), rollouts.real.astype(float)
    assert errors["copy_last_frame_mse"][2] == pytest.approx(
        np.mean((real[:, 6] - real[:, 3]) ** 2)
    )
    pairs = zip(rollouts.imagined[:, 0], rollouts.real[:, 4], strict=True)
    assert errors["model_ssim"][0] == pytest.approx(
        np.mean([structural_similarity(*p) for p in pairs])
    )


def test_keys_become_actions_in_the_dream(run, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    dream, actions = DreamEnv.load(run, "Boxing", render_mode="rgb_array"), []
    script = [
        (pygame.KEYDOWN, pygame.K_UP),
        (pygame.KEYDOWN, pygame.K_SPACE),
        (pygame.KEYUP, pygame.K_UP),
        (pygame.KEYDOWN, pygame.K_LEFT),
        (pygame.KEYDOWN, pygame.K_ESCAPE),
    ]

    def step(action):
        kind, key = script[len(actions)]
        pygame.event.post(pygame.event.Event(kind, key=key))
        actions.append(action)
        return DreamEnv.step(dream, action)

    monkeypatch.setattr(dream, "step", step)
    play_with_keyboard(dream, seed=0)
    assert actions == [0, 2, 10, 10, 12]
