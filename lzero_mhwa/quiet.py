"""Importing noisy packages."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Hide greetings and notices about optional or unmaintained packages. Some are plain prints."""
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        quiet_root_logger(),
    ):
        yield


@contextmanager
def quiet_root_logger() -> Iterator[None]:
    """DI-engine sets the root logger's level, and makes it print unless it has a handler."""
    root, silence = logging.getLogger(), logging.NullHandler()
    level = root.level
    root.addHandler(silence)
    try:
        yield
    finally:
        root.removeHandler(silence)
        root.setLevel(level)
