"""DI-engine's parallel runtime, kept private and made reliable.

Its bus unpickles whatever arrives, so the sockets are files in a folder that only this user can
enter. It drops messages, so a request is repeated until its answer has come.
"""

import multiprocessing
import os
import queue
import tempfile
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from lzero_mhwa.errors import MhwaError
from lzero_mhwa.quiet import quiet_imports, quiet_root_logger

with quiet_imports():
    from ding.framework import Parallel
    from ding.utils.design_helper import SingletonMetaclass

_REPEAT_SECONDS = 0.5
_ANSWER = "answer"


def join_bus(folder: Path, body: Callable[[Any], None]) -> None:
    """Call `body` with a node that listens in `folder`. Later nodes attach to the first one."""
    hub = folder / "hub"
    attach_to = [f"ipc://{hub}"] if hub.exists() else []
    outer = tempfile.tempdir

    def main() -> None:
        tempfile.tempdir = outer
        if not attach_to:
            while not (sockets := list(folder.glob("*.ipc"))):
                threading.Event().wait(0.01)
            hub.symlink_to(sockets[0])
        body(Parallel())

    tempfile.tempdir = str(folder)  # The runtime has no other way to place its socket.
    try:
        with quiet_root_logger():
            Parallel.runner(1, protocol="ipc", topology="alone", attach_to=attach_to)(main)
    finally:
        tempfile.tempdir = outer
        SingletonMetaclass.instances.pop(Parallel, None)  # A stopped node cannot start again.


class Requests:
    """The asking side. Each server works on one request at a time, in the order they were made."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._open: dict[Hashable, tuple[str, Any]] = {}
        self._answers: dict[Hashable, Any] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        node.on(_ANSWER, self._receive)
        self._repeater = threading.Thread(target=self._repeat, daemon=True)
        self._repeater.start()

    def ask(self, server: str, key: Hashable, payload: Any) -> None:
        with self._changed:
            self._open[key] = server, payload
        self._send()

    def is_answered(self, key: Hashable) -> bool:
        return key in self._answers

    def answer(self, key: Hashable, check_servers: Callable[[], None]) -> Any:
        with self._changed:
            while not self._changed.wait_for(lambda: key in self._answers, _REPEAT_SECONDS):
                check_servers()
            answer = self._answers.pop(key)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._closed.set()
        self._repeater.join()

    def _receive(self, key: Hashable, answer: Any) -> None:
        with self._changed:
            if self._open.pop(key, None):
                self._answers[key] = answer
                self._changed.notify_all()
        self._send()

    def _repeat(self) -> None:
        while not self._closed.wait(_REPEAT_SECONDS):
            self._send()

    def _send(self) -> None:
        with self._changed:
            oldest = {server: (key, load) for key, (server, load) in reversed(self._open.items())}
        for server, request in oldest.items():
            self._node.emit(server, *request)


def serve(node: Any, name: str, work: Callable[[Any, Any], Any]) -> None:
    """Answer requests for as long as the parent process lives, doing each one's work once."""
    inbox: queue.SimpleQueue[tuple[Hashable, Any]] = queue.SimpleQueue()
    answers: dict[Hashable, Any] = {}  # Only the latest is kept; None marks those before it.
    node.on(name, lambda *request: inbox.put(request))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        key, payload = inbox.get()
        if key not in answers:
            answers = dict.fromkeys(answers)
            try:
                answers[key] = work(key, payload)
            except (MhwaError, OSError) as error:
                answers[key] = error
            while not inbox.empty():  # Repeats from while the work was going on.
                inbox.get()
        if answers[key] is not None:
            node.emit(_ANSWER, key, answers[key])


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
