"""Frames as image files."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lzero_mhwa.constants import STEPS_PER_SECOND


def tile(frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Lay gray frames (rows, columns, H, W) out as one image, with white lines between."""
    padded = np.pad(frames, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=255)
    rows, columns, height, width = padded.shape
    return padded.transpose(0, 2, 1, 3).reshape(rows * height, columns * width)


def encode_images(images: Sequence[NDArray[np.uint8]], image_format: str = "webp") -> bytes:
    """One image, or an animation at the game's own speed, without loss."""
    first, *rest = map(Image.fromarray, images)
    options: dict[str, Any] = {"duration": round(1000 / STEPS_PER_SECOND), "loop": 0}
    buffer = io.BytesIO()
    first.save(buffer, image_format, save_all=True, append_images=rest, lossless=True, **options)
    return buffer.getvalue()
