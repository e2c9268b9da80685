"""Installing beside LightZero's own `zoo` package, from a checkout, a wheel and a git URL."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers import ROOT

SCRIPT = "zoo.atari.config.atari_mhwa_config"
STOCK_ENV = """
from easydict import EasyDict
from zoo.atari.config.atari_env_action_space_map import atari_env_action_space_map
from zoo.atari.envs.atari_lightzero_env import AtariEnvLightZero
config = AtariEnvLightZero.default_config()
config.update(env_id="PongNoFrameskip-v4", max_episode_steps=100, observation_shape=(4, 64, 64))
env = AtariEnvLightZero(config)
env.seed(0)
print(len(env.reset()["action_mask"]), atari_env_action_space_map["PongNoFrameskip-v4"])
"""
EDITABLE = """
import importlib.machinery, importlib.util, sys
sys.modules["lzero"] = importlib.util.module_from_spec(
    importlib.machinery.PathFinder.find_spec("lzero", [{!r}])
)
import zoo.memory.cloned, zoo.memory.config.memory_unizero_config
print(zoo.memory.cloned.__file__)
"""
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
STOCK_ZOO = Path(find_spec("lzero").origin).parent.parent / "zoo"


def output(*command, cwd):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "project"
    shutil.copytree(
        ROOT,
        folder,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "runs", "build", "*.egg-info"),
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        output(*git, *arguments, cwd=folder)
    return folder


def test_a_checkout_has_our_script_and_lightzeros_stock_environment_with_roms():
    assert "--run-dir" in output(sys.executable, "-m", SCRIPT, "--help", cwd=ROOT)
    assert output(sys.executable, "-c", STOCK_ENV, cwd=ROOT).endswith("6 6\n")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_run_and_uninstall(source, repository, tmp_path):
    # A new environment with its own copy of LightZero's zoo, which borrows all other packages.
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    (packages,) = (tmp_path / "env" / "lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(f"{SITE_PACKAGES}\n{STOCK_ZOO.parent}")
    stock = contents(shutil.copytree(STOCK_ZOO, packages / "zoo"))

    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        output(sys.executable, "-m", "build", "--outdir", tmp_path, repository, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(target).namelist()
        others = [name for name in names if not name.startswith("lzero_mhwa")]
        assert sorted(others) == sorted(
            str(path.relative_to(ROOT)) for path in ROOT.glob("zoo/**/*_config.py")
        )
    output(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", target, cwd=tmp_path)

    where = output(python, "-c", "import lzero_mhwa; print(lzero_mhwa.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))
    options = "--env", "freeway", "--seed", "1", "--preset", "smoke", "train.updates=2"
    assert "Freeway" in output(python, "-m", SCRIPT, *options, cwd=tmp_path)
    assert (tmp_path / "runs" / "Freeway-smoke-seed1" / "report.html").exists()
    assert output(python, "-c", STOCK_ENV, cwd=tmp_path).endswith("6 6\n")

    # An editable LightZero is found by a finder of its own, which a folder on the path would beat.
    clone = tmp_path / "clone"
    (clone / "lzero").mkdir(parents=True)
    (clone / "lzero" / "__init__.py").touch()
    shutil.copytree(packages / "zoo" / "memory" / "envs", clone / "zoo" / "memory" / "cloned")
    assert output(python, "-c", EDITABLE.format(str(clone)), cwd=tmp_path).startswith(str(clone))

    output(python, "-m", "pip", "uninstall", "--yes", "lzero_mhwa", cwd=tmp_path)
    assert contents(packages / "zoo") == stock
