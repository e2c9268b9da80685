"""Checkpoints that are written whole or not at all, and never run code when read."""

import pickle
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lzero_mhwa.errors import RESTORE, MhwaError, damaged
from lzero_mhwa.files import atomic_path, check_version
from lzero_mhwa.interrupts import deferred_interrupt
from lzero_mhwa.ranks import Ranks

FORMAT_VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **state}, file)
        except RuntimeError as error:  # torch reports a full disk as its archive's inconsistency.
            raise error.__context__ or error from None


def load_checkpoint(path: Path) -> dict[str, Any]:
    state = load_tensors(path, "delete it and rerun to go on from before it")
    check_version(path, state, FORMAT_VERSION)
    return state


def load_tensors(path: Path, advice: str = RESTORE) -> dict[str, Any]:
    """Read a dictionary that `torch.save` wrote, ours or another program's."""
    try:
        # torch.load skips the archive's checksums, and would train on from flipped bits.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile("wrong checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise MhwaError(f"{path} holds more than tensors and plain values; not loaded") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError) as error:
        raise damaged(path, error, advice) from error
    if not isinstance(state, dict):
        raise MhwaError(f"{path} does not hold named tensors")
    return state


def run_checkpointed(
    steps: range, take_step: Callable[[int], None], save: Callable[[], None], seconds: float
) -> None:
    """Take the steps, saving between them: every `seconds`, on Ctrl-C, and after the last."""
    saved_at, ranks = time.monotonic(), Ranks.current()
    with deferred_interrupt() as interrupted:
        for step in steps:
            take_step(step)
            stop = ranks.any(interrupted())
            due = stop or step == steps[-1] or time.monotonic() - saved_at >= seconds
            if due and ranks.leads:
                save()
                saved_at = time.monotonic()
            if stop:
                raise KeyboardInterrupt
