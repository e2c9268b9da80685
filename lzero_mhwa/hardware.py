"""Choosing the device and the precision, and tuning the process for them."""

import ctypes
import os
import platform
from dataclasses import dataclass

import numpy as np
import torch

from lzero_mhwa.errors import MhwaError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def select(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        if device == "cuda" and not torch.cuda.is_available():
            raise MhwaError("device=cuda, but torch finds no CUDA device")
        chosen = torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
        return cls(chosen, precision == "bf16" or (precision == "auto" and _fast_at_bf16(chosen)))

    @property
    def memory_bytes(self) -> int:
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(0).total_memory)
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def __str__(self) -> str:
        return f"{self.device.type}, {'bf16' if self.bf16 else 'fp32'}"


def _fast_at_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Other CPUs emulate bf16, many times slower than fp32.
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def tune_process() -> None:
    """Settings that make CPU work faster, for programs that are ours from start to end."""
    for dtype in np.float32, np.float64:
        np.finfo(dtype)  # NumPy probes these once, and warns if denormals are off by then.
    # A confident softmax is full of denormal numbers, which some CPUs handle 100 times slower.
    torch.set_flush_denormal(True)
    # Stop glibc from returning each large tensor to the system and faulting it in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # The largest that glibc accepts.
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never.
