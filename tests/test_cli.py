import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lzero_mhwa import Dataset
from tests.helpers import json_from, mhwa, results_of


def test_the_job_shows_progress_and_a_table_and_no_upstream_noise(finished):
    _, process = finished
    assert re.search(r"Agent.*Random.*Dataset.*Human", process.stdout)
    stages = {line.split()[0] for line in process.stderr.splitlines()}
    assert stages == {"Run", "Record", "Fit", "Tokenize", "Train", "Evaluate", "Imagine"}


def test_results_hold_what_was_measured(run):
    results = results_of(run)
    assert list(results["games"]) == ["Pong", "Boxing"]
    assert results["protocol"]["sticky_actions"] == 0.25
    pong = results["games"]["Pong"]
    assert pong["episode_steps"] == [150, 150]
    assert pong["mean_return"] == np.mean(pong["returns"]) < 0
    assert pong["human_normalized"] == pytest.approx((pong["mean_return"] + 20.7) / 35.3)
    returns = [episode.rewards.sum() for episode in Dataset.open(run / "data" / "Pong")]
    assert pong["dataset_mean_return"] == pytest.approx(np.mean(returns))
    assert pong["rom_md5"] == "60e0ea3cbe0913d39803477945e9e5ec"


def test_tensorboard_has_falling_losses(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    points = events.Scalars("train/token")
    assert [point.step for point in points] == list(range(5, 61, 5))
    assert points[-1].value < points[0].value
    assert "return/Pong" in events.Tags()["scalars"]


def test_the_report_is_self_contained_and_keeps_names_as_text(run):
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;my rün &amp; co" in page
    assert "<b>" not in page
    links = re.findall(r'(?:src|href)="(.{5})', page)
    assert links == ["data:"] * 13  # The icon, four charts, and four pictures for each game.


def test_a_moved_run_evaluates_to_the_same_returns_and_is_left_unchanged(run, run_copy):
    before = sorted(run_copy.rglob("*"))
    played = json_from("eval", run_copy, "--game", "BoxingNoFrameskip-v4", "--episodes", 17)
    assert len(played["games"]["Boxing"]["returns"]) == 17
    assert played["games"]["Boxing"]["returns"][:2] == results_of(run)["games"]["Boxing"]["returns"]
    assert sorted(run_copy.rglob("*")) == before


@pytest.mark.parametrize("planner", ["beam", "mcts"])
def test_eval_with_a_planner(run, planner):
    played = json_from("eval", run, "--planner", planner, "--game=Pong", "env.max_episode_steps=6")
    assert played["protocol"]["planner"] == planner
    assert played["games"]["Pong"]["episode_steps"] == [6, 6]


def test_drift_repeats_the_runs_figures(run):
    drift = json_from("drift", run)["games"]["Boxing"]
    assert drift == results_of(run)["games"]["Boxing"]["drift"]
    assert drift["held_out"]
    assert len(drift["model_mse"]) == 4
    assert 0 < drift["copy_last_frame_mse"][0] < drift["copy_last_frame_mse"][3]


def test_dream_writes_a_clip_and_report_is_rebuilt(run_copy):
    process = mhwa("dream", run_copy, "--game=boxing", "--steps=20", "--wake-every=7")
    assert [line.split()[0] for line in process.stderr.splitlines()] == ["Dream"]
    with Image.open(run_copy / "dream-Boxing.gif") as clip:
        assert clip.width == 2 * clip.height
        assert clip.n_frames > 1
    (run_copy / "report.html").unlink()
    assert mhwa("report", run_copy).returncode == 0
    assert "MHWA: moved" in (run_copy / "report.html").read_text()


def test_collect_and_describe_a_dataset(tmp_path):
    options = "--game=ms_pacman", "--steps=1e2", "--out", tmp_path, "env.max_episode_steps=60"
    assert mhwa("data", "collect", *options).returncode == 0
    facts = json_from("data", "info", tmp_path)
    assert (facts["game"], facts["episodes"], facts["steps"]) == ("MsPacman", 2, 120)


def test_info_counts_the_paper_ablation_model():
    facts = json_from("info", "--preset", "mhwa-44m")
    # The paper counts the tokenizer and its 14.7M perceptual network too.
    assert facts["parameters"] + facts["tokenizer_parameters"] + 14.7e6 == pytest.approx(
        44e6, rel=0.02
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--game", "Boxng"], "did you mean 'Boxing'"),
        (["train", "--preset", "quik"], "did you mean 'quick'"),
        (["train", "train.update=3"], "did you mean 'train.updates'"),
        (["train", "--data", "nowhere"], "not a dataset"),
        (["train", "--game", "Alien", "data.policy=scripted"], "no scripted player"),
        (["data", "collect", "--game=Pong", "--out=x", "--policy=randm"], "did you mean 'random'"),
        (["eval", "nowhere"], "not a run folder"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(arguments, message, tmp_path):
    process = mhwa(*arguments, cwd=tmp_path)
    (line,) = process.stderr.splitlines()
    assert message in line
    assert (process.returncode, process.stdout, list(tmp_path.iterdir())) == (1, "", [])


def test_help_loads_nothing_heavy():
    script = "import sys, lzero_mhwa.cli.main; print({'torch', 'numpy', 'ding'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
