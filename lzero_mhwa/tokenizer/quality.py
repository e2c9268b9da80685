"""How much of the picture, and above all of what moves, survives tokenizing."""

import math

import numpy as np

from lzero_mhwa.tokenizer.base import Clips, Tokenizer

_TOLERATED_ERROR = 0.25  # On changed pixels, as a share of copy-last-frame's.
_CLIPS_JUDGED = 8


def loses_motion(tokenizer: Tokenizer, clips: Clips) -> bool:
    quality = reconstruction_quality(tokenizer, clips[:: -(-len(clips) // _CLIPS_JUDGED)])
    error, copy = quality["changed_pixel_rmse"], quality["copy_last_frame_changed_pixel_rmse"]
    return bool(error and copy and error > _TOLERATED_ERROR * copy)


def reconstruction_quality(tokenizer: Tokenizer, clips: Clips) -> dict[str, float | None]:
    """Errors in gray levels (0 to 255). PSNR is None if the reconstruction is exact.

    A tokenizer that drops a ball loses almost no PSNR. On the pixels that changed since the last
    frame, it does little better than showing that last frame again.
    """
    squared, changed_squared, copy_squared, pixels, changed_pixels = 0.0, 0.0, 0.0, 0, 0
    for clip in clips:
        frames = clip.astype(np.float64)
        error = (tokenizer.decode(tokenizer.encode(clip)) - frames) ** 2
        change = np.diff(frames, axis=0) ** 2
        squared += error.sum()
        pixels += error.size
        changed_squared += error[1:][change > 0].sum()
        copy_squared += change.sum()
        changed_pixels += int(np.count_nonzero(change))
    return {
        "psnr": 10 * math.log10(255**2 * pixels / squared) if squared else None,
        "changed_pixel_rmse": math.sqrt(changed_squared / max(changed_pixels, 1)),
        "copy_last_frame_changed_pixel_rmse": math.sqrt(copy_squared / max(changed_pixels, 1)),
    }
