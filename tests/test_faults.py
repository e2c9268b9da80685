"""What goes wrong with machines and files, met as a user would meet it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from lzero_mhwa import Agent, Dataset, Episode, MhwaError, import_arrays
from lzero_mhwa.analysis.report import write_report
from lzero_mhwa.envs.workers import core_count
from lzero_mhwa.finetuning.recipe import finetune_config
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import load_config
from tests.helpers import (
    MHWA,
    ROOT,
    json_from,
    make_dataset,
    make_episode,
    mhwa,
    results_of,
    run_job,
    short_job,
)

PRODUCTS = ("model.safetensors", "tokenizer.safetensors", "curves.json", "results.json")


def stopped_job(how, folder):
    command = [sys.executable, "-m", "tests.forked_jobs", how, folder]
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1"}
    seen = json.loads(subprocess.check_output(command, cwd=ROOT, env=one_thread, timeout=600))
    assert seen["last"][0] == 0, seen["last"][1]
    for name in PRODUCTS:
        assert (folder / "stopped" / name).read_bytes() == (folder / "whole" / name).read_bytes()
    for stop in seen["stops"]:
        assert "Traceback" not in stop["output"], stop["output"]
        assert not stop["lost"]
    return seen["stops"]


def test_twenty_kills_across_all_stages_lose_nothing(tmp_path):
    killed = [stop for stop in stopped_job("kill", tmp_path) if stop["status"] == -signal.SIGKILL]
    assert len(killed) >= 20
    stages = {stop["moment"].partition("/")[0] for stop in killed}
    assert stages >= {"data", "tokens", "checkpoints", "evaluation", "model.safetensors.partial"}


def test_a_disk_that_fills_at_any_stage_loses_nothing_and_says_what_to_do(tmp_path):
    for stop in stopped_job("fill", tmp_path):
        assert stop["status"] == 1, stop
        assert re.fullmatch("error: .*make room, and rerun.*", stop["output"].splitlines()[-1])


def test_a_read_only_run_can_be_used_and_is_not_written(run_copy):
    def as_a_user(*arguments):
        # root may write anywhere, unless it gives that up.
        limited = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
        return subprocess.run([*limited, *MHWA, *arguments], capture_output=True, text=True)

    subprocess.run(["chmod", "-R", "a-w", run_copy], check=True)
    played = as_a_user("eval", run_copy, "--game=Pong", "env.max_episode_steps=5")
    refusals = [
        as_a_user("report", run_copy),
        as_a_user("data", "collect", "--game=Pong", "--out", run_copy / "more"),
    ]
    subprocess.run(["chmod", "-R", "u+w", run_copy], check=True)
    assert played.returncode == 0, played.stderr
    for refused in refusals:
        (line,) = refused.stderr.splitlines()
        assert re.match(f"error: .*{re.escape(str(run_copy))}.*use another folder", line)


@pytest.mark.skipif(core_count() < 2, reason="one core records without workers")
def test_a_dead_emulator_process_is_reported_and_recording_goes_on(tmp_path):
    options = ["data", "collect", "--game=Pong", "--out", tmp_path, "env.max_episode_steps=50"]
    with subprocess.Popen([*MHWA, *options], stderr=subprocess.PIPE, text=True) as process:
        while not any(tmp_path.glob("episodes/*.h5")):
            assert process.poll() is None
            time.sleep(0.01)
        psutil.Process(process.pid).children()[-1].kill()
        assert "a worker process died; rerun" in process.communicate(timeout=60)[1]
    kept = {path: path.read_bytes() for path in tmp_path.glob("episodes/*.h5")}
    assert mhwa(*options, "--steps", 50 * len(kept) + 1).returncode == 0
    assert len(Dataset.open(tmp_path)) == len(kept) + 1
    assert all(path.read_bytes() == content for path, content in kept.items())


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "run"
    run_job(small_job(), folder)
    return folder


@pytest.fixture
def small(small_run, tmp_path):
    return shutil.copytree(small_run, tmp_path / "copy")


def small_job(*overrides):
    return short_job("data.steps=12", "train.checkpoint_seconds=0", *overrides)


def delete(folder, *names):
    for name in names:
        (folder / name).unlink()


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("config.yaml", "cut short"),
        ("data.json", "restore it"),
        ("curves.json", "restore it"),
        ("tokenizer.safetensors", "restore it"),
        ("data/*/dataset.json", "restore it"),
        ("data/*/episodes/*.h5", "restore it"),
        ("checkpoints/*4.pt", "delete it"),
        ("model.safetensors", "delete it"),
        ("evaluation/*.json", "delete it"),
        ("results.json", "delete it"),
    ],
)
def test_a_truncated_file_is_named_with_advice_that_works(small, small_run, pattern, advice):
    (path,) = small.glob(pattern)
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.rfind(b"\n", 0, len(whole) // 2) + 1 or len(whole) // 2])
    # What was made from it must be missing, or it would never be read.
    delete(small, "report.html", *["results.json"] * (path.name != "results.json"))
    delete(small, *["model.safetensors"] * (path.suffix == ".pt"))
    delete(small, *["evaluation/Boxing.json"] * (path.suffix == ".h5"))
    with pytest.raises(MhwaError, match=f"{path.name}.*{advice}"):
        run_job(small_job(), small)
    path.unlink() if advice == "delete it" else path.write_bytes(whole)
    assert run_job(small_job(), small) == results_of(small_run)


def test_truncated_tokens_are_made_again(small):
    (path,) = small.glob("tokens/*.steps")
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    delete(small, "results.json")
    run_job(small_job(), small)
    assert path.read_bytes() == whole


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "data.json",
        "data/Boxing/dataset.json",
        "tokenizer.safetensors",
        "model.safetensors",
        "checkpoints/update-0000000004.pt",
    ],
)
def test_a_newer_format_asks_for_an_upgrade(small, name):
    path = small / name
    if path.suffix == ".pt":
        torch.save({**torch.load(path, weights_only=True), "format_version": 2}, path)
        delete(small, "model.safetensors")
    elif path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            header = {**json.loads(file.metadata()["lzero_mhwa"]), "format_version": 2}
        tensors = {key: value.clone() for key, value in load_file(path).items()}
        save_file(tensors, path, {"lzero_mhwa": json.dumps(header)})
    else:
        path.write_text(re.sub(r'(format_version"?: )1', r"\g<1>2", path.read_text()))
    delete(small, "results.json")
    with pytest.raises(MhwaError, match=f"{path.name} has format version 2.*upgrade"):
        run_job(small_job(), small)


@pytest.mark.parametrize("other", ["seed=1", "model.width=16", "data.steps=24"])
def test_another_runs_checkpoint_is_refused(small, tmp_path, other):
    run_job(small_job(other), tmp_path / "other")
    shutil.copy(RunFolder(tmp_path / "other").checkpoints()[-1], small / "checkpoints")
    delete(small, "model.safetensors")
    with pytest.raises(MhwaError, match=f"from another run .{other.partition('=')[0]} is"):
        run_job(small_job(), small)


def test_a_run_moves_with_its_data_tokenizer_and_parent_and_refuses_others(small, run, tmp_path):
    def jobs(root, parent="parent"):
        given = f"data.paths={root}/parent/data", f"tokenizer.path={root}/{parent}/{PRODUCTS[1]}"
        source, data = RunFolder(root / parent), [root / "parent" / "data"]
        tuning = ["data.limit=12", "train.updates=2"]
        return {
            "trained": small_job(*given),
            "tuned": finetune_config(source, "Boxing", data, False, overrides=tuning),
        }

    here, there = tmp_path / "here", tmp_path / "mein Läufer 実験"
    shutil.move(small, here / "parent")
    before = {name: run_job(job, here / name) for name, job in jobs(here).items()}
    here.rename(there)
    assert "data.paths=DIR" in mhwa("drift", there / "trained").stderr
    drift = json_from("drift", there / "trained", f"data.paths={there}/parent/data")
    assert drift["games"]["Boxing"] == before["trained"]["games"]["Boxing"]["drift"]
    for name, job in jobs(there).items():
        delete(there / name, "model.safetensors", "results.json", "evaluation/Boxing.json")
        assert run_job(job, there / name) == before[name]

    shutil.copytree(run, there / "stranger")
    for name, job in jobs(there, "stranger").items():
        with pytest.raises(MhwaError, match=r"another (tokenizer|model) than .*stranger"):
            run_job(job, there / name)


def test_a_run_from_a_gpu_machine_plays_here(small):
    settings = (small / "config.yaml").read_text()
    (small / "config.yaml").write_text(settings.replace("device: auto", "device: cuda"))
    assert Agent.load(small).act(np.zeros((84, 84), np.uint8)) in range(18)


def test_episodes_of_one_step_and_of_27000_train_together(tmp_path):
    frames = np.zeros((27_000, 84, 84), np.uint8)
    frames[:, 40, 40] = np.arange(27_000) % 7 * 30
    long = Episode(frames, np.arange(27_000) % 18, np.ones(27_000, np.float32), False)
    dataset = make_dataset(tmp_path / "data", [make_episode(1), long])
    results = run_job(short_job(f"data.paths={dataset.path}"), tmp_path / "run")
    assert dataset.returns[1] == 27_000
    assert results["games"]["Boxing"]["drift"]["windows"] == 2


def test_an_empty_dataset_is_refused(tmp_path):
    manifest = make_dataset(tmp_path / "data", [make_episode(2)]).path / "dataset.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "episodes": []}))
    with pytest.raises(MhwaError, match="holds no episodes"):
        Dataset.open(tmp_path / "data")
    with pytest.raises(MhwaError, match="holds no whole episode"):
        import_arrays(tmp_path / "out", "Pong", np.zeros((0, 84, 84), np.uint8), [], [], [])


def test_oversized_input_is_refused_before_any_work(tmp_path):
    frames, zeros = np.broadcast_to(np.uint8(0), (10**6, 84, 84)), np.zeros(10**6)
    with pytest.raises(MhwaError, match="1,000,000 steps, and the limit is 108,000"):
        import_arrays(tmp_path / "out", "Pong", frames, zeros, zeros, zeros)
    huge = ["model.width=16384", "model.worker_layers=128", "model.worker_mlp_width=65536"]
    with pytest.raises(MhwaError, match=r"parameters takes .* GB"):
        run_job(load_config([], huge), tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_names_stay_text_in_reports(small, tmp_path):
    name = "<i>$\\nope{$ [red] {{7*7}} 実験"
    folder = small.rename(tmp_path / name)
    settings = (folder / "results.json").read_text()
    (folder / "results.json").write_text(settings.replace('"smoke"', json.dumps(name)))
    write_report(RunFolder(folder))
    process = mhwa(
        "report", folder, "--out", tmp_path / "all.html", env={**os.environ, "COLUMNS": "200"}
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert name in process.stdout
    for page in folder / "report.html", tmp_path / "all.html":
        assert name.replace("<i>", "&lt;i&gt;") in page.read_text()
        assert "<i>" not in page.read_text()
