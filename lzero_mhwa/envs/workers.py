"""Running jobs on every core, in processes that can be dropped at any moment.

The standard pools share one result queue, which can hang if a worker is stopped while writing, and
their workers outlive a killed parent. Here each worker has its own pipe and ends when that closes.
"""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterable, Sized
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import cv2

from lzero_mhwa.errors import MhwaError
from lzero_mhwa.interrupts import deferred_interrupt

_JOBS_AHEAD = 4  # For each worker, so that a long job does not leave the others idle.
_SECONDS_BETWEEN_CALLS = 0.5

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return cv2.getNumberOfCPUs()  # Unlike os.cpu_count, it honours affinity and cgroup limits.


def map_in_order(
    job: Callable[[Item], Result],
    items: Iterable[Item],
    cores: int,
    while_waiting: Callable[[], None] = lambda: None,
) -> Generator[Result, None, None]:
    """Like `map`. `items` may be endless, and closing the generator stops the workers."""
    if isinstance(items, Sized):
        cores = min(cores, len(items))
    if cores <= 1:
        yield from map(job, items)
        return
    upcoming = enumerate(items)
    with ExitStack() as cleanup:
        idle = [_start_worker(job, cleanup) for _ in range(cores)]
        busy: dict[Connection, int] = {}
        finished: dict[int, Any] = {}
        wanted = 0
        while True:
            try:
                while idle and len(busy) + len(finished) < _JOBS_AHEAD * cores:
                    if (numbered := next(upcoming, None)) is None:
                        break
                    idle[-1].send(numbered[1])
                    busy[idle.pop()] = numbered[0]
                if not busy and not finished:
                    return
                ready = wait(busy, timeout=0 if wanted in finished else _SECONDS_BETWEEN_CALLS)
                for pipe in [pipe for pipe in busy if pipe in ready]:
                    finished[busy.pop(pipe)] = pipe.recv()
                    idle.append(pipe)
            except (EOFError, OSError) as error:
                raise MhwaError("a worker process died; rerun the command to go on") from error
            if wanted not in finished:
                while_waiting()
            elif isinstance(finished[wanted], Exception):
                raise finished[wanted]
            else:
                yield finished.pop(wanted)
                wanted += 1


def _start_worker(job: Callable[[Any], Any], cleanup: ExitStack) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    cleanup.callback(ours.close)
    with theirs:
        start_process(_serve, (job, theirs), cleanup)
    return ours


def start_process(
    target: Callable[..., None], arguments: tuple[Any, ...], cleanup: ExitStack
) -> Any:
    """Start a process that Ctrl-C does not reach, and that `cleanup` kills."""
    context = multiprocessing.get_context("spawn")  # Forking is unsafe once torch has threads.
    process = context.Process(target=target, args=arguments, daemon=True)
    # The process inherits a blocked SIGINT. The tracker must be running already, because starting
    # it unblocks the signal.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with deferred_interrupt():  # Another thread may still catch it, and cut the start short.
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return process


def _serve(job: Callable[[Any], Any], pipe: Connection) -> None:
    cv2.setNumThreads(1)  # Every core has a process already.
    with suppress(EOFError, ConnectionError):
        while True:
            item = pipe.recv()
            try:
                result = job(item)
            except (MhwaError, OSError) as error:
                result = error
            pipe.send(result)
