"""Reading the next batch while the device works on this one."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

BatchT = TypeVar("BatchT")


@contextmanager
def one_ahead(batch: Callable[[int], BatchT]) -> Iterator[Callable[[int], BatchT]]:
    """Yield a function that answers as `batch` does, which must depend on its number alone."""
    started: dict[int, Future[BatchT]] = {}
    with ThreadPoolExecutor(1) as reader:

        def take(update: int) -> BatchT:
            wanted = started.pop(update, None) or reader.submit(batch, update)
            started.clear()
            started[update + 1] = reader.submit(batch, update + 1)
            return wanted.result()

        yield take
