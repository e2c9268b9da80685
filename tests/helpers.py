import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from lzero_mhwa.data.episodes import Dataset, Episode, write_dataset
from lzero_mhwa.data.tokens import StepFile, step_records
from lzero_mhwa.data.windows import Source
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import load_config
from lzero_mhwa.trained import Trained

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT.parent / "shared" / "samples"
MHWA = [sys.executable, "-m", "lzero_mhwa"]
GAMES = {"Boxing": range(18), "Pong": [0, 1, 3, 4, 11, 12]}
TINY = [
    "tokenizer.vocabulary=16",
    "model.context_frames=3",
    "model.width=16",
    "model.heads=2",
    "model.dropout=0",
    "model.critic_dropout=0",
    "model.manager_layers=2",
    "model.manager_mlp_width=16",
    "model.worker_layers=2",
    "model.worker_mlp_width=16",
    "model.critic_width=32",
    "loss.world_only_updates=0",
]
AIDS = ["model.code_features=true", "model.frame_summary_width=8", "model.local_head_width=16"]


def mhwa(*arguments, **options):
    command = [*MHWA, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def json_from(*arguments):
    process = mhwa(*arguments, "--json")
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    return json.loads(process.stdout)


def results_of(run):
    return json.loads((run / "results.json").read_text())


def run_job(config, folder):
    """The whole job in this process, which saves importing everything again."""
    from lzero_mhwa.lightzero.configs import ding_configs
    from lzero_mhwa.lightzero.entry import train_mhwa
    from lzero_mhwa.preparation.inputs import resolve_inputs

    return train_mhwa(ding_configs(resolve_inputs(config), folder))


def short_job(*overrides):
    """Settings for a job that takes a second or two."""
    short = ["train.updates=4", "env.max_episode_steps=12", "eval.drift_windows=2"]
    return load_config(["smoke"], [*short, *map(str, overrides)])


def assert_same_episodes(found, expected):
    found = list(found)
    assert [(len(e), e.terminated) for e in found] == [(len(e), e.terminated) for e in expected]
    for one, other in zip(found, expected, strict=True):
        for name in "frames", "actions", "rewards":
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def tiny_config(*overrides):
    """The paper's architecture and losses, at a toy size."""
    return load_config(["mhwa-77m"], [*TINY, *overrides])


def build_model(config, games=GAMES):
    model = Mhwa(config.model, config.tokenizer.vocabulary, games)
    model.adopt_codes(torch.randn(config.tokenizer.vocabulary, 8))
    return model


def lively_model(*overrides):
    """A model with large weights, so that every input visibly moves the output."""
    return _enlarge_weights(build_model(tiny_config(*overrides)).eval())


def lively_run(run, *overrides):
    """A run's model with large random weights, so that its actions depend on its history."""
    trained = Trained.load(RunFolder(run), ["device=cpu", *overrides])
    _enlarge_weights(trained.model)
    return trained


def _enlarge_weights(model):
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.3)
    return model


def make_episode(steps, seed=0, terminated=True):
    generator = np.random.default_rng(seed)
    return Episode(
        generator.integers(0, 4, (steps, 84, 84), np.uint8) * np.uint8(60),
        generator.integers(0, 18, steps),
        generator.integers(-2, 3, steps).astype(np.float32),
        terminated,
    )


def make_dataset(path, episodes, game="Boxing"):
    with write_dataset(path, game, range(18), {"policy": "test"}) as writer:
        for episode in episodes:
            writer.append(episode)
    return Dataset.open(path)


def source_of(game, episodes):
    """A source that holds some episodes' step records."""
    records = np.concatenate(episodes)
    with tempfile.NamedTemporaryFile() as file:
        records.tofile(file.name)
        return Source(game, StepFile(Path(file.name)), len(records))


def records_of(states, actions, rewards, terminated):
    """Step records of an episode in which all of a frame's tokens are the state's number."""
    frames = np.zeros((len(states), 84, 84), np.uint8)
    episode = Episode(frames, np.array(actions), np.array(rewards, np.float32), terminated)
    return step_records(episode, np.repeat(np.array(states)[:, None], 36, 1))
