import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa import Dataset
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.finetuning.recipe import finetune_config
from lzero_mhwa.lightzero import bus
from lzero_mhwa.lightzero.buffer import EpisodeBuffer
from lzero_mhwa.lightzero.replay import MixedReplay
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.tokenizer.storage import load_tokenizer
from tests.helpers import MHWA, records_of, results_of, run_job, short_job

ONLINE = [
    "online.steps=240",
    "online.envs=2",
    "online.epsilon=0.5",
    "online.evaluations=2",
    "online.evaluation_episodes=2",
    "env.max_episode_steps=30",
    "train.updates=12",
    "eval.drift_windows=2",
]


@given(
    st.lists(st.tuples(st.integers(1, 30), st.booleans()), min_size=1, max_size=12),
    st.integers(1, 60),
)
def test_the_buffer_serves_the_newest_episodes_and_never_crosses_an_end(episodes, capacity):
    buffer, stored = EpisodeBuffer(capacity), []
    for number, (steps, terminated) in enumerate(episodes):
        states = 100 * number + np.arange(1, steps + 1)
        stored.append(records_of(states, states % 18, states, terminated))
        buffer.push(stored[-1])
        while len(stored) > 1 and sum(map(len, stored)) > max(capacity, steps, 2):
            stored.pop(0)
    windows = Windows.from_records(buffer.sample(1500, 4, seed=0), np.zeros(1500, int))
    assert set(windows.rewards[:, 0].tolist()) == set(np.concatenate(stored)["reward"])
    first = windows.rewards[:, :1].long().numpy()
    lengths, terminated = np.array(episodes)[first[:, 0] // 100].T[..., None]
    steps = first % 100 + np.arange(4)
    np.testing.assert_array_equal(windows.valid, steps <= lengths)
    np.testing.assert_array_equal(windows.terminal, (steps == lengths) & terminated)
    np.testing.assert_array_equal(
        windows.tokens[..., 0], (first + np.arange(4)) * (steps <= lengths)
    )


def test_windows_equal_what_the_emulator_produced(tmp_path, monkeypatch):
    batches, batch = [], MixedReplay.batch
    monkeypatch.setattr(MixedReplay, "batch", lambda *a: batches.append(batch(*a)) or batches[-1])
    # Random Breakout lasts 125 to 300 steps, so some episodes end and some time out.
    settings = ["games=Breakout", "data.steps=200", "env.max_episode_steps=170", "online.epsilon=1"]
    online = ["steps=1300", "envs=3", "capacity=600", "offline_share=0.25", "evaluations=0"]
    sizes = ["train.updates=6", "train.batch_size=400", "eval.episodes=1"]
    config = short_job(*settings, *sizes, *(f"online.{setting}" for setting in online))
    run_job(config, tmp_path)
    collected, tokenizer = (
        Dataset.open(tmp_path / "online"),
        load_tokenizer(tmp_path / "tokenizer.safetensors"),
    )
    assert {episode.terminated for episode in collected} == {True, False}

    emulator, played = AtariGame("Breakout", config.env), []
    for number, episode in enumerate(collected):
        seed = derive_seed(derive_seed(0, "online", *divmod(number, 3)), "play", 0)
        frames = [emulator.reset(seed)]
        steps = [emulator.step(action) for action in episode.actions]
        frames += [step.frame for step in steps[:-1]]
        np.testing.assert_array_equal(episode.frames, frames)
        assert steps[-1].terminated == episode.terminated != steps[-1].timed_out
        outcomes = [(step.reward, step.terminated) for step in steps]
        table = np.column_stack([tokenizer.encode(np.stack(frames)), episode.actions, outcomes])
        played.append({table[start : start + 6].tobytes() for start in range(len(table))})

    last = batches[-1]
    table = np.dstack([last.tokens, last.actions, last.rewards, last.terminal]).astype(float)
    drawn = [rows[valid].tobytes() for rows, valid in zip(table, last.valid.numpy(), strict=True)]
    kept = np.searchsorted(np.cumsum([len(e) for e in collected][::-1]), 600, "right")
    assert kept < len(collected)
    assert set(drawn[100:]) <= set().union(*played[-kept:])
    assert len(set(drawn[:100]) - set().union(*played)) > 50  # The offline quarter is still there.
    assert last.terminal[100:].any() or not last.valid[100:].all()


def command(run, folder, *settings):
    options = ["--online", "--game=Boxing", "--run-dir", str(folder)]
    return [*MHWA, "finetune", str(run), *options, *ONLINE, *settings]


def wait_for(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def test_a_killed_run_resumes_with_its_buffer_and_ends_the_same(run, tmp_path):
    settings = [
        "online.planner=mcts",
        "plan.simulations=2",
        "online.steps=150",
        "online.capacity=99",
    ]
    config = finetune_config(RunFolder(run), "Boxing", [], True, overrides=[*ONLINE, *settings])
    results = run_job(config, tmp_path / "whole")
    assert results["games"]["Boxing"]["online"]["episode_steps"] == [30] * 6
    assert [check["update"] for check in results["games"]["Boxing"]["online"]["checks"]] == [
        0,
        9,
        12,
    ]
    assert not (tmp_path / "whole" / "tokens").exists()  # It reads those of the run it came from.

    folder = tmp_path / "killed"
    with subprocess.Popen(command(run, folder, *settings), stderr=subprocess.PIPE) as process:
        wait_for(process, folder, "online/episodes/0000003.h5")
        process.kill()
    if not RunFolder(folder).checkpoint(9).exists():
        (folder / "online" / "episodes" / "0000003.h5").unlink()  # Half of a round was stored.
    assert run_job(config, folder) == results
    assert (folder / "model.safetensors").read_bytes() == (
        tmp_path / "whole" / "model.safetensors"
    ).read_bytes()


def test_the_parallel_pipeline_stays_private_reports_a_death_and_loses_nothing(run, tmp_path):
    started = command(run, tmp_path, "online.collectors=1", "online.steps=900")
    with subprocess.Popen(started, stderr=subprocess.PIPE, text=True) as process:
        wait_for(process, tmp_path, "online/episodes/0000001.h5")
        learner = psutil.Process(process.pid)
        actors = [p for p in learner.children() if "resource_tracker" not in " ".join(p.cmdline())]
        assert len(actors) == 2
        assert [p.net_connections("inet") for p in (learner, *actors)] == [[], [], []]
        (folder,) = {os.path.dirname(c.laddr) for c in learner.net_connections("unix") if c.laddr}  # noqa: PTH120
        assert os.stat(folder).st_mode & 0o777 == 0o700  # noqa: PTH116
        min(actors, key=lambda actor: actor.pid).send_signal(signal.SIGKILL)
        _, errors = process.communicate(timeout=120)
    assert errors.splitlines()[-1].startswith("error: the collector 1 process died")
    assert not os.path.exists(folder)  # noqa: PTH110
    stored = {path: path.read_bytes() for path in tmp_path.glob("online/episodes/*.h5")}

    subprocess.run([*started, "online.collectors=2"], check=True, capture_output=True, timeout=300)
    assert all(path.read_bytes() == content for path, content in stored.items())
    collected = Dataset.open(tmp_path / "online")
    assert len({episode.sha256 for episode in collected.summaries}) == len(collected) == 30
    assert results_of(tmp_path)["games"]["Boxing"]["online"]["checks"][-1]["update"] == 12


class LossyNode:
    """A bus in one process that drops three messages in four."""

    def __init__(self):
        self.listeners, self.random = {}, np.random.default_rng(0)
        self.on = self.listeners.__setitem__

    def emit(self, event, *arguments):
        if event in self.listeners and self.random.random() < 0.25:
            self.listeners[event](*arguments)


def test_requests_are_each_served_once_over_a_bus_that_drops_messages(monkeypatch):
    monkeypatch.setattr(bus, "_REPEAT_SECONDS", 0.002)
    node, served = LossyNode(), []

    def work(key, payload):
        served.append(key)
        if key == 29:
            raise OSError("disk full")
        return payload * 2

    bus.threading.Thread(target=bus.serve, args=(node, "server", work), daemon=True).start()
    requests = bus.Requests(node)
    for key in range(30):
        requests.ask("server", key, key + 1)
    assert [requests.answer(key, lambda: None) for key in range(29)] == list(range(2, 60, 2))
    with pytest.raises(OSError, match="disk full"):
        requests.answer(29, lambda: None)
    requests.close()
    assert served == list(range(30))
