"""`released/` holds tiny run folders, with their data, as each release wrote them."""

import shutil

import pytest

from lzero_mhwa import Agent, Dataset
from lzero_mhwa.analysis.comparison import compare
from lzero_mhwa.analysis.methods import load_results
from lzero_mhwa.envs.recording import record_dataset
from lzero_mhwa.finetuning.recipe import finetune_config
from lzero_mhwa.lightzero.agents import load_agent
from lzero_mhwa.run import RunFolder
from tests.helpers import ROOT, results_of, run_job

RELEASED = ROOT / "tests" / "released"


@pytest.fixture
def old(tmp_path):
    return RunFolder(shutil.copytree(RELEASED / "0.1.0", tmp_path / "old"))


def test_its_model_plays_reports_and_fine_tunes(old, tmp_path):
    stored = results_of(old.path)
    assert Agent.load(old.path).game == "Pong"
    played = load_agent(old.path).results()
    assert played["games"]["Pong"]["returns"] == stored["games"]["Pong"]["returns"]
    assert run_job(old.config(), old.path) == stored
    assert "sticky protocol" in old.report_file.read_text()
    (section,) = compare(load_results([old.path]))["protocols"]
    assert section["protocol"]["name"] == "sticky"
    assert (
        "Pong" in run_job(finetune_config(old, None, [], online=False), tmp_path / "new")["games"]
    )


def test_its_checkpoint_resumes_on_its_tokens(old, capsys):
    tokens = {path: path.stat().st_ino for path in old.tokens.iterdir()}
    for path in old.model_file, old.results_file, old.score_file("Pong"):
        path.unlink()
    assert run_job(old.config(), old.path)["games"]["Pong"]["episode_steps"] == [10, 10]
    assert "Resuming from update 1" in capsys.readouterr().err
    assert tokens == {path: path.stat().st_ino for path in old.tokens.glob("*.steps")}


def test_its_dataset_extends_to_what_is_recorded_today(old, tmp_path):
    path, rules = old.recorded_dataset("Pong"), old.config().env
    assert [len(episode) for episode in Dataset.open(path)] == [10, 10]
    folders = path, tmp_path / "new"
    assert len({record_dataset(f, "Pong", 30, "auto", rules, 0).fingerprint for f in folders}) == 1


@pytest.fixture(params=["online", "unizero"])
def online(request, tmp_path):
    return RunFolder(shutil.copytree(RELEASED / "0.2.0" / request.param, tmp_path / "old"))


def test_an_online_runs_model_plays_and_reports(online):
    stored, (task,) = results_of(online.path), online.config().tasks
    played = load_agent(online.path).results()
    assert played["games"][task]["returns"] == stored["games"][task]["returns"]
    assert run_job(online.config(), online.path) == stored
    assert task in online.report_file.read_text()


def test_an_online_run_resumes_on_the_episodes_that_it_played(online, capsys):
    stored, (task,) = results_of(online.path), online.config().tasks
    played = {path: path.read_bytes() for path in online.online_dataset.rglob("*0.*")}
    for path in online.model_file, online.results_file, online.score_file(task):
        path.unlink()
    assert (
        run_job(online.config(), online.path)["games"][task]["online"]
        == (stored["games"][task]["online"])
    )
    assert "Resuming from update 1" in capsys.readouterr().err
    assert played
    assert all(path.read_bytes() == content for path, content in played.items())
