"""Train d3rlpy's DiscreteCQL on one of our datasets for a fixed time, and score it as we score.

    python benchmarks/versus_d3rlpy.py DATASET --seconds 480 [--learning-rate 1e-3] [--seed 0]

d3rlpy needs gymnasium 1.0, so install it apart and put that folder on PYTHONPATH. Only updates
count as its time. It learns from the episodes that we train on, and plays our evaluation's seeds.
"""

import argparse
import json
import time
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from lzero_mhwa import Dataset
from lzero_mhwa.analysis.scores import mean_interval
from lzero_mhwa.config import DataConfig, EnvConfig
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.hardware import tune_process
from lzero_mhwa.seeding import derive_seed


def train(dataset: Dataset, options: argparse.Namespace) -> tuple[Any, int]:
    import d3rlpy
    from d3rlpy import dataset as data

    class StackedSteps(data.MultiStepTransitionPicker):
        """It ships n-step returns and frame stacks, but not both at once."""

        def __call__(self, episode: Any, index: int) -> Any:
            step = super().__call__(episode, index)
            now, later = (
                data.stack_recent_observations(episode.observations, at, options.frames)
                for at in (index, min(index + step.interval, len(episode.actions) - 1))
            )
            shape = (options.frames, 84, 84)
            return replace(
                step, observation=now.reshape(shape), next_observation=later.reshape(shape)
            )

    d3rlpy.seed(options.seed)
    kept = map(dataset.episode, range(dataset.training_episodes(DataConfig().held_out_episodes)))
    episodes = [
        data.Episode(
            episode.frames[:, None],
            np.searchsorted(dataset.legal_actions, episode.actions)[:, None],
            np.sign(episode.rewards)[:, None],
            episode.terminated,
        )
        for episode in kept
    ]
    buffer = data.ReplayBuffer(
        data.InfiniteBuffer(),
        StackedSteps(options.td_steps, options.discount),
        episodes=episodes,
        action_size=len(dataset.legal_actions),
    )
    learner = d3rlpy.algos.DiscreteCQLConfig(
        learning_rate=options.learning_rate,
        alpha=options.alpha,
        gamma=options.discount,
        target_update_interval=options.target_every,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(
            mean=np.repeat(episodes[0].observations.mean(0), options.frames, 0),
            std=np.full((options.frames, 84, 84), options.pixel_scale),
        ),
    ).create("cpu:0")
    learner.create_impl((options.frames, 84, 84), len(dataset.legal_actions))
    # CPU time, so that other work on the machine takes none of its budget. Run it on one thread.
    deadline, updates = time.process_time() + options.seconds, 0
    while time.process_time() < deadline:
        learner.update(buffer.sample_transition_batch(learner.batch_size))
        updates += 1
    return learner, updates


def play(learner: Any, dataset: Dataset, options: argparse.Namespace) -> list[float]:
    games = {i: AtariGame(dataset.game, EnvConfig()) for i in range(options.episodes)}
    stacks, returns = {}, [0.0] * options.episodes
    for i, game in games.items():
        seed = derive_seed(derive_seed(options.seed, "evaluate", dataset.game, i), "play", 0)
        first = game.reset(seed)
        stacks[i] = deque([first * 0] * (options.frames - 1) + [first], options.frames)
    while games:
        choices = learner.predict(np.array([stacks[i] for i in games]))
        for (i, game), choice in zip(list(games.items()), choices, strict=True):
            step = game.step(dataset.legal_actions[choice])
            stacks[i].append(step.frame)
            returns[i] += step.reward
            if step.terminated or step.timed_out:
                del games[i]
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Dataset.open)
    defaults = {
        "seconds": 480.0,
        "seed": 0,
        "episodes": 16,
        "frames": 4,
        "td-steps": 10,
        "learning-rate": 5e-4,
        "alpha": 4.0,
        "discount": 0.97,
        "target-every": 100,
        "pixel-scale": 32.0,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    tune_process()
    learner, updates = train(options.dataset, options)
    returns = play(learner, options.dataset, options)
    scores = {"mean_return": np.mean(returns), "interval": mean_interval(returns)}
    print(
        json.dumps({**vars(options), "dataset": options.dataset.game, "updates": updates, **scores})
    )


if __name__ == "__main__":
    main()
