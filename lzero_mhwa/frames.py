"""The one check on frames that come from users."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lzero_mhwa.constants import FRAME_SIZE
from lzero_mhwa.errors import MhwaError


def check_frames(frames: NDArray[Any]) -> None:
    """Refuse anything but one or more 84x84 gray frames. A scale is never guessed from floats."""
    if frames.dtype != np.uint8 or frames.shape[1:] != (FRAME_SIZE, FRAME_SIZE) or not len(frames):
        raise MhwaError(
            "frames must be uint8 of shape (N, 84, 84) with N of at least 1, "
            f"not {frames.dtype} of shape {frames.shape}"
        )
