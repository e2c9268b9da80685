"""Curves for TensorBoard."""

import time
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar


class ScalarLog:
    """Writes in the caller's thread.

    `SummaryWriter` has a thread of its own. A full disk kills it, and training then waits for ever.
    """

    def __init__(self, folder: Path, suffix: str = "") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._events = EventsWriter(str(folder.resolve() / "events"), suffix)
        self.flush, self.close = self._events.flush, self._events.close

    def restart_at(self, step: int) -> None:
        """Hide the points that a killed run logged after its last checkpoint."""
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))

    def add_scalar(self, name: str, value: float, step: int) -> None:
        self._write(step=step, summary=scalar(name, value))

    def _write(self, **fields: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), **fields))
        self.flush()
