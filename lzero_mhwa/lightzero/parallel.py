"""Collectors and an evaluator in processes of their own, beside the learner."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from easydict import EasyDict
from safetensors.torch import load_model, save

from lzero_mhwa.envs.workers import core_count, start_process
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.hardware import tune_process
from lzero_mhwa.lightzero.actors import Actors, Job, perform
from lzero_mhwa.lightzero.bus import Requests, join_bus, serve
from lzero_mhwa.lightzero.upstream import create_policy
from lzero_mhwa.run import RunFolder

_EVALUATOR = "evaluator"


class ParallelActors:
    """Weights go by file, and episodes come back over the bus."""

    def __init__(
        self, requests: Requests, processes: dict[str, Any], model: Any, outbox: Path
    ) -> None:
        self._requests, self._processes = requests, processes
        self._model, self._outbox = model, outbox
        self._collectors = [name for name in processes if name != _EVALUATOR]
        self.rounds_ahead = len(self._collectors)

    def submit(self, job: Job) -> None:
        self._check_processes()
        tensors = {name: value.contiguous() for name, value in self._model.state_dict().items()}
        Path(self._weights(job)).write_bytes(save(tensors))  # Its own writer hides a full disk.
        collector = self._collectors[job.number % len(self._collectors)]
        self._requests.ask(
            _EVALUATOR if job.kind == "check" else collector, job, self._weights(job)
        )

    def is_done(self, job: Job) -> bool:
        return self._requests.is_answered(job)

    def result(self, job: Job) -> Any:
        answer = self._requests.answer(job, self._check_processes)
        Path(self._weights(job)).unlink()
        return answer

    def _weights(self, job: Job) -> str:
        return str(self._outbox / f"{job.kind}-{job.number}.safetensors")

    def _check_processes(self) -> None:
        for name, process in self._processes.items():
            if not process.is_alive():
                raise MhwaError(
                    f"the {name} process died (exit code {process.exitcode}); "
                    "rerun the command to go on"
                )


def with_parallel_actors(cfg: EasyDict, policy: Any, learn: Callable[[Actors], None]) -> None:
    """Start the processes, call `learn`, and stop them."""
    online = policy.trained.config.online
    names = [f"collector {number + 1}" for number in range(online.collectors)]
    names += [_EVALUATOR] if online.evaluations else []
    outbox = RunFolder(cfg.exp_name).path.resolve() / "checkpoints" / "actors"

    def lead(node: Any) -> None:
        with ExitStack() as cleanup:
            outbox.mkdir(parents=True, exist_ok=True)
            cleanup.callback(shutil.rmtree, outbox, ignore_errors=True)
            processes = {name: start_process(_act, (name, cfg, sockets), cleanup) for name in names}
            requests = cleanup.enter_context(closing(Requests(node)))
            # Threads that wait for each other crawl when they have to share cores.
            cleanup.callback(torch.set_num_threads, threads := torch.get_num_threads())
            torch.set_num_threads(min(threads, max(core_count() - online.collectors, 1)))
            learn(ParallelActors(requests, processes, policy.trained.model, outbox))

    # Its mode is 0700. A socket's path has about 100 bytes, which TMPDIR may not leave.
    with TemporaryDirectory(prefix="mhwa-", dir="/tmp") as folder:
        sockets = Path(folder)
        join_bus(sockets, lead)


def _act(name: str, cfg: EasyDict, sockets: Path) -> None:
    tune_process()
    torch.set_num_threads(1)
    policy = create_policy(cfg.policy, enable_field=["collect", "eval"])

    def work(job: Job, weights: str) -> Any:
        load_model(policy.trained.model, weights)
        return perform(job, policy)

    join_bus(sockets, lambda node: serve(node, name, work))
