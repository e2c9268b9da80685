"""Stored images of any usual layout, as 84x84 gray frames."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.constants import FRAME_SIZE
from lzero_mhwa.data.episodes import FRAMES_PER_CHUNK
from lzero_mhwa.envs.atari import shrink_screen
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.importers.base import reading

_FRAME = (FRAME_SIZE, FRAME_SIZE)
_SCREEN_WIDTH = 160


def to_frames(images: NDArray[Any], path: Path) -> NDArray[np.uint8]:
    """Convert N frames or whole screens, gray or RGB."""
    shape = tuple(size for size in images.shape[1:] if size != 1)
    known = shape[:2] == _FRAME or (shape[1:2] == (_SCREEN_WIDTH,) and 200 <= shape[0] <= 256)
    if images.dtype != np.uint8 or not known or shape[2:] not in ((), (3,)):
        raise MhwaError(
            f"{path} must hold single uint8 frames (84x84) or screens (210x160), gray or RGB, "
            f"not {images.dtype} of shape {images.shape[1:]}"
        )
    images = images.reshape(len(images), *shape)
    if shape == _FRAME:
        return images
    gray = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images) if shape[2:] else images
    return np.stack([shrink_screen(image) for image in gray])


def decode_images(files: Iterable[Any], path: Path) -> Iterator[NDArray[np.uint8]]:
    """Turn the bytes of PNG or JPEG files into blocks of frames."""
    remaining = iter(files)
    while block := list(islice(remaining, FRAMES_PER_CHUNK)):
        images = [cv2.imdecode(np.frombuffer(f, np.uint8), cv2.IMREAD_GRAYSCALE) for f in block]
        if any(image is None or image.shape != images[0].shape for image in images):
            raise MhwaError(f"{path} holds a damaged image")
        yield to_frames(np.stack(images), path)


def sliced_frames(images: Any, start: int, stop: int, path: Path) -> Iterator[NDArray[np.uint8]]:
    """Read part of an array, on disk or in memory, a block at a time."""
    with reading(path):
        for first in range(start, stop, FRAMES_PER_CHUNK):
            yield to_frames(np.asarray(images[first : min(first + FRAMES_PER_CHUNK, stop)]), path)
