"""Weights on disk: safetensors files that carry a format version and their own settings."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lzero_mhwa.errors import RESTORE, MhwaError, damaged
from lzero_mhwa.files import check_version, write_bytes

FORMAT_VERSION = 1
_HEADER_KEY = "lzero_mhwa"
_REBUILD = f"{RESTORE}, or delete it and rerun its training command"


def save_weights(
    path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    # One metadata entry, because safetensors writes several in an arbitrary order.
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header})
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, save(contiguous, {_HEADER_KEY: text}))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_weights(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get(_HEADER_KEY, "{}"))
            check_version(path, header, FORMAT_VERSION)
            if header["kind"] != kind:
                raise MhwaError(f"{path} holds a {header['kind']}, not a {kind}")
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise damaged(path, error, RESTORE if kind == "tokenizer" else _REBUILD) from error
