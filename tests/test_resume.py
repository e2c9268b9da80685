import os
import pickle
import signal
import subprocess
import time

import pytest
import torch

from lzero_mhwa import Agent, MhwaError
from lzero_mhwa.checkpoint import load_checkpoint, save_checkpoint
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.lightzero.entry import train_mhwa
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import load_config
from lzero_mhwa.tokenizer.storage import load_tokenizer, save_tokenizer
from tests.helpers import MHWA, make_dataset, make_episode, mhwa

JOB = ["train", "--preset=smoke", "--game=pong", "--game=boxing"]


def stop_when(folder, pattern, stop_signal, *settings):
    """Start the job, and signal it once a file that matches `pattern` appears."""
    command = [*MHWA, *JOB, "--run-dir", str(folder), *settings]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        while not any(folder.glob(pattern)):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.005)
        if stop_signal == signal.SIGINT:
            time.sleep(0.5 if "tensorboard" in pattern else 0)
            os.killpg(process.pid, stop_signal)  # A terminal signals the whole group.
        else:
            process.send_signal(stop_signal)
        # This returns only when the emulator workers, which share the pipe, are gone too.
        output, _ = process.communicate(timeout=60)
    assert "Traceback" not in output
    assert process.returncode in (130, -stop_signal)
    return output


def test_a_run_stopped_at_every_stage_ends_bit_for_bit_the_same(run, tmp_path):
    folder = tmp_path / "run"
    stop_when(folder, "data/Pong/episodes/0000001.h5", signal.SIGKILL)
    stop_when(folder, "data/Boxing/dataset.json", signal.SIGINT)
    stop_when(folder, "tokens/*", signal.SIGKILL)
    stop_when(folder, "tensorboard/*", signal.SIGINT, "train.checkpoint_seconds=1000")
    (first,) = RunFolder(folder).checkpoints()
    done = torch.load(first, weights_only=True)["updates"]
    assert 0 < done < 55
    later = f"checkpoints/{RunFolder(folder).checkpoint(done + 3).name}*"
    output = stop_when(folder, later, signal.SIGKILL, "train.checkpoint_seconds=0")
    assert f"Resuming from update {done}" in output
    stop_when(folder, "evaluation/Pong.json", signal.SIGINT)
    assert mhwa(*JOB, "--run-dir", folder).returncode == 0
    for name in "model.safetensors", "tokenizer.safetensors", "curves.json", "results.json":
        assert (folder / name).read_bytes() == (run / name).read_bytes(), name


def test_other_settings_a_second_process_and_foreign_folders_are_refused(run_copy):
    folder = RunFolder(run_copy)
    settings = folder.config_file.read_bytes()
    refused = mhwa(*JOB, "--run-dir", run_copy, "model.stride=2")
    assert "model.stride is 4 there and 2 here" in refused.stderr
    assert folder.config_file.read_bytes() == settings
    with folder.claim(folder.config()):
        assert "in use by another process" in mhwa(*JOB, "--run-dir", run_copy).stderr
    with pytest.raises(MhwaError, match="other files"), RunFolder(run_copy.parent).claim(None):
        pass


def job_on(dataset, folder, *overrides):
    settings = ["games=Boxing", f"data.paths={dataset.path}", "train.updates=6", *overrides]
    return ding_configs(load_config(["smoke"], settings), folder)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    update = Updater.update

    def blow_up(updater, windows):
        if updater.updates == 3:
            updater.model.end_head[0].bias.data[0] = torch.inf
        return update(updater, windows)

    monkeypatch.setattr(Updater, "update", blow_up)
    dataset = make_dataset(tmp_path / "data", [make_episode(20)])
    job = job_on(dataset, tmp_path / "run", "train.checkpoint_seconds=0")
    with pytest.raises(MhwaError, match="not finite at update 4"):
        train_mhwa(job)
    state = load_checkpoint(RunFolder(tmp_path / "run").checkpoints()[-1])
    assert state["updates"] == 3
    assert all(weight.isfinite().all() for weight in state["model"].values())

    make_dataset(dataset.path, [make_episode(5, seed=1)])
    with pytest.raises(MhwaError, match="Boxing data is not what the run"):
        train_mhwa(job)


def test_the_vqvae_and_the_papers_losses_run_on_one_step_episodes(tmp_path):
    dataset = make_dataset(tmp_path / "data", [make_episode(1, i, i % 2 == 0) for i in range(6)])
    tokenizer = ["kind=vqvae", "channels=4", "code_width=8", "batch_size=2"]
    losses = ["td_steps=1", "bootstrap_pass=false", "scored_tokens=0"]
    settings = [*(f"tokenizer.{s}" for s in tokenizer), *(f"loss.{s}" for s in losses)]
    results = train_mhwa(job_on(dataset, tmp_path / "run", "env.max_episode_steps=5", *settings))
    assert results["games"]["Boxing"]["episode_steps"] == [5, 5]
    assert results["games"]["Boxing"]["drift"] is None


def test_a_model_refuses_another_tokenizer(run_copy):
    path = RunFolder(run_copy).tokenizer_file
    tokenizer = load_tokenizer(path)
    tokenizer.centres[0, 0] += 1
    save_tokenizer(tokenizer, path)
    with pytest.raises(MhwaError, match="another tokenizer"):
        Agent.load(run_copy, "Pong")


class Harmless:
    """Would create a file if it were unpickled without restriction."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_failed_save_keeps_the_old_checkpoint_and_bad_ones_are_refused(tmp_path):
    path = tmp_path / "state.pt"
    save_checkpoint(path, {"weights": torch.ones(1000)})
    with pytest.raises((pickle.PicklingError, AttributeError)):
        save_checkpoint(path, {"weights": lambda: 0})
    assert load_checkpoint(path)["weights"].sum() == 1000

    whole = path.read_bytes()
    for damaged in whole[:2000], whole[:2000] + b"xx" + whole[2002:], b"":
        path.write_bytes(damaged)
        with pytest.raises(MhwaError, match="damaged"):
            load_checkpoint(path)
    save_checkpoint(path, {"weights": Harmless(tmp_path / "ran")})
    with pytest.raises(MhwaError, match="not loaded"):
        load_checkpoint(path)
    assert not (tmp_path / "ran").exists()
