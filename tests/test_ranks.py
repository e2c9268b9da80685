import ipaddress
import os
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch

from lzero_mhwa.data.windows import Windows
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.ranks import Ranks
from lzero_mhwa.run import RunFolder
from lzero_mhwa.trained import Trained
from tests.helpers import MHWA, ROOT, build_model, run_job, short_job, tiny_config
from tests.rank_job import all_figures

two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


def start_ranks(command):
    """Two ranks with no launcher to watch over them."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    return [
        subprocess.Popen(
            command,
            env={**shared, "RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
            cwd=ROOT,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=two_gpus)])
def test_two_ranks_match_one(tmp_path, device):
    processes = start_ranks([sys.executable, "-m", "tests.rank_job", str(tmp_path), device])
    alone = all_figures(device)
    for process in processes:
        _, errors = process.communicate(timeout=200)
        assert process.returncode == 0, errors
    first, second = (torch.load(tmp_path / f"{rank}.pt", device) for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, alone, atol=2e-5, rtol=1e-3)
    assert alone["idle expert"][0][0]["expert_load/0.3"] == 0
    assert alone["whole"][0][0]["balance"] > 1e-3


def test_accumulating_matches_one_pass_balance_included_and_reduces_once(monkeypatch):
    reductions = []
    monkeypatch.setattr(Ranks, "sum_gradients", lambda *_: reductions.append(1))
    figures = []
    for size in 7, 2:
        config = tiny_config(
            "loss.balance_weight=3", "loss.scored_tokens=16", f"train.micro_batch_size={size}"
        )
        torch.manual_seed(0)
        model = build_model(config)
        metrics = Updater(model, config, Hardware.select("cpu", "fp32")).update(
            Windows.random(7, 3, 16)
        )
        figures.append((metrics, [parameter.grad for parameter in model.parameters()]))
    torch.testing.assert_close(*figures, atol=1e-5, rtol=1e-4)
    assert len(reductions) == 2


def assert_on_loopback(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    addresses = [
        ipaddress.ip_address(c.laddr.ip) for p in family for c in p.net_connections("inet")
    ]
    assert addresses
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses)


def test_a_run_goes_from_torchrun_to_bare_ranks_to_one_process(run, tmp_path):
    settings = [
        *(f"data.paths={run / 'data' / 'Pong'}", "device=cpu", "train.updates=150"),
        *("model.dropout=0", "model.critic_dropout=0", "train.muon_learning_rate=0"),
        *("train.learning_rate=1e-4", "env.max_episode_steps=12", "eval.drift_windows=2"),
        "train.checkpoint_seconds=0",
    ]
    folder = RunFolder(tmp_path / "run")
    job = [*MHWA[1:], "train", "--preset=smoke", "--run-dir", str(folder.path), *settings]

    def wait_for_progress(process):
        known = set(folder.checkpoints())
        while set(folder.checkpoints()) <= known:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        assert_on_loopback(process)

    # By default, torchrun's own store listens on every address.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    private = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    with subprocess.Popen(
        [*torchrun, *private, f"--rdzv-endpoint={tmp_path / 'store'}", *job],
        env={**os.environ, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        stderr=subprocess.PIPE,
        text=True,
    ) as launcher:
        wait_for_progress(launcher)
        psutil.Process(launcher.pid).children()[0].kill()
        assert launcher.communicate(timeout=100)[1].count("Run folder") == 1
    assert launcher.returncode

    leader, follower = start_ranks([sys.executable, *job])
    wait_for_progress(leader)
    follower.kill()
    follower.communicate()
    assert "error: another rank has stopped" in leader.communicate(timeout=100)[1]
    assert not folder.model_file.exists()

    for name in "run", "alone":
        run_job(short_job(*settings), tmp_path / name)
    models = [Trained.load(RunFolder(tmp_path / name)).model for name in ("run", "alone")]
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=2e-3, rtol=0)
