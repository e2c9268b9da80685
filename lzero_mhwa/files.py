"""Atomic writes, folder locks and format versions, shared by everything that is stored."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lzero_mhwa.errors import RESTORE, MhwaError, damaged

LOCK_NAME = ".lock"
PARTIAL_SUFFIX = ".partial"


class FolderInUseError(MhwaError):
    """Another process is writing there."""


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once the block has finished.

    The scratch name is fixed, so a retry overwrites what a killed process left behind.
    Writers that may race hold a `folder_lock`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        yield partial
        commit_file(partial, path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write does not name its file.
        raise
    finally:
        partial.unlink(missing_ok=True)


def commit_file(written: Path, path: Path) -> None:
    """Rename a finished file, once its contents are on the disk."""
    with written.open("rb") as file:
        os.fsync(file.fileno())
    path.parent.mkdir(exist_ok=True)
    written.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path, version: int, advice: str = RESTORE) -> dict[str, Any]:
    """Read one of our JSON files, in a format no newer than `version`."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error, advice) from error
    check_version(path, content, version)
    return content


def check_version(path: Path, content: object, version: int) -> None:
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise MhwaError(f"{path} has no format version: it is cut short, or not lzero_mhwa's")
    if found > version:
        raise MhwaError(
            f"{path} has format version {found} and this release reads up to {version}; "
            "upgrade lzero_mhwa"
        )


def refuse_foreign_files(folder: Path, marker: str) -> None:
    """Refuse to write into a folder that holds files but not `marker`, so is not ours."""
    if folder.exists() and not (folder / marker).exists():
        # Hidden files are the lock and what file managers and version control leave around.
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        if names - {marker + PARTIAL_SUFFIX}:
            raise MhwaError(f"{folder} holds other files; choose a new or empty folder")


@contextmanager
def folder_lock(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Hold a folder for this process. The system frees the lock if the process is killed."""
    from filelock import FileLock, Timeout  # It pulls in asyncio, which readers do not need.

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_NAME, blocking=wait)
    try:
        lock.acquire()
    except Timeout:
        raise FolderInUseError(f"{folder} is in use by another process") from None
    try:
        yield
    finally:
        lock.release()
