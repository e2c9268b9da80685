"""Reading rows of a NumPy array from a compressed stream, which cannot be memory-mapped."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.errors import MhwaError
from lzero_mhwa.importers.base import reading

_BLOCK_ROWS = 64


class RowStream:
    """Reads forward only, and never unpickles."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path, self._row = file, path, 0
        with reading(path):
            major, _ = np.lib.format.read_magic(file)
            header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")(file)
        self.shape: tuple[int, ...] = header[0]
        self.dtype: np.dtype[Any] = header[2]
        if header[1] or self.dtype.hasobject or not self.shape:
            raise MhwaError(f"{path} must hold its frames as one array of numbers, in C order")
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        with reading(self._path):
            while self._row < start:
                self._take(start)
            while self._row < stop:
                yield np.frombuffer(self._take(stop), self.dtype).reshape(-1, *self.shape[1:])

    def finish(self) -> None:
        """Read to the end, where the stream's checksum is."""
        with reading(self._path):
            while self._row < self.shape[0]:
                self._take(self.shape[0])
            self._file.read(1)

    def _take(self, stop: int) -> bytes:
        count = min(_BLOCK_ROWS, stop - self._row)
        content = self._file.read(count * self._row_bytes)
        if len(content) != count * self._row_bytes:
            raise EOFError(f"it ends before its {self.shape[0]} rows do")
        self._row += count
        return content
