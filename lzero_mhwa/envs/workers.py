"""Running numbered jobs on every core, in processes that can be dropped at any moment.

The standard pools share one result queue, which can hang if a worker is stopped while writing, and
their workers outlive a killed parent. Here each worker has its own pipe and ends when that closes.
"""

import multiprocessing
import signal
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait

import cv2

from lzero_mhwa.errors import MhwaError

_JOBS_AHEAD = 4  # For each worker, so that a long episode does not leave the others idle.


def results_in_order(job: Callable[[int], bytes], first: int) -> Generator[bytes, None, None]:
    """Yield `job(first)`, `job(first + 1)` and so on, until closed."""
    cores = cv2.getNumberOfCPUs()  # Unlike os.cpu_count, it honours affinity and cgroup limits.
    with ExitStack() as cleanup:
        idle = [_start_worker(job, cleanup) for _ in range(cores)]
        busy: dict[Connection, int] = {}
        finished: dict[int, bytes] = {}
        wanted = upcoming = first
        while True:
            try:
                while idle and upcoming < wanted + _JOBS_AHEAD * cores:
                    idle[-1].send(upcoming)
                    busy[idle.pop()] = upcoming
                    upcoming += 1
                ready = wait(busy, timeout=0 if wanted in finished else None)
                for pipe in [pipe for pipe in busy if pipe in ready]:
                    finished[busy.pop(pipe)] = pipe.recv_bytes()
                    idle.append(pipe)
            except (EOFError, OSError) as error:
                raise MhwaError("an emulator process died; rerun the command to go on") from error
            if wanted in finished:
                yield finished.pop(wanted)
                wanted += 1


def _start_worker(job: Callable[[int], bytes], cleanup: ExitStack) -> Connection:
    context = multiprocessing.get_context("spawn")  # Forking is unsafe once torch has threads.
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(job, theirs), daemon=True)
    # The worker inherits a blocked SIGINT, so Ctrl-C reaches only the parent. The tracker must be
    # running already, because starting it unblocks the signal.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with theirs:
            process.start()
        cleanup.callback(ours.close)
        cleanup.callback(process.join)
        cleanup.callback(process.kill)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return ours


def _serve(job: Callable[[int], bytes], pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send_bytes(job(pipe.recv()))
