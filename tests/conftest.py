import shutil

import pytest
import torch
from hypothesis import settings

from tests.helpers import mhwa

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_flush_denormal(False)  # A job sets it, and Hypothesis then cannot draw floats.


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The smoke job on two games, run as a user would: its folder and its finished process."""
    folder = tmp_path_factory.mktemp("runs") / "<b>my rün & co"
    process = mhwa("train", "--preset=smoke", "--game=pong", "--game=boxing", "--run-dir", folder)
    assert process.returncode == 0, process.stderr
    return folder, process


@pytest.fixture(scope="session")
def run(finished):
    return finished[0]


@pytest.fixture
def run_copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "moved")
