"""What every tokenizer offers: an 84x84 frame to 36 tokens, and back."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.frames import check_frames
from lzero_mhwa.hardware import Hardware

Clips = Sequence[NDArray[np.uint8]]  # Runs of consecutive frames, each (T, 84, 84).


class Tokenizer(nn.Module, ABC):
    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def frames_per_pass(self) -> int:
        return 1024

    @property
    @abstractmethod
    def code_vectors(self) -> Tensor:
        """(V, C). Codes that look alike are close together."""

    @abstractmethod
    def fit(self, games: Sequence[Clips], seed: int, job: "FitJob") -> None:
        """Learn from each game's clips."""

    def adapt(self, games: Sequence[Clips], seed: int, job: "FitJob") -> None:
        """Change a fitted tokenizer to suit other games."""
        self.fit(games, seed, job)

    @abstractmethod
    def ancestors(self, original: "Tokenizer") -> Tensor:
        """For each code (V,), the one that it is most like before `adapt`."""

    @abstractmethod
    def _encode(self, frames: Tensor) -> Tensor: ...

    @abstractmethod
    def _decode(self, tokens: Tensor) -> Tensor: ...

    def encode(self, frames: NDArray[np.uint8]) -> NDArray[np.int64]:
        """Map frames (N, 84, 84) to tokens (N, 36), row by row."""
        check_frames(frames)
        return self._in_passes(self._encode, frames).numpy()

    def decode(self, tokens: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Map tokens (N, 36) to frames (N, 84, 84)."""
        return self._in_passes(self._decode, tokens).numpy()

    @torch.inference_mode()
    def _in_passes(self, function: Callable[[Tensor], Tensor], rows: NDArray[Any]) -> Tensor:
        device = self.code_vectors.device
        parts = (
            torch.from_numpy(rows[start : start + self.frames_per_pass].copy()).to(device)
            for start in range(0, len(rows), self.frames_per_pass)
        )
        # Always in fp32: training and acting must agree on a frame's tokens on any hardware.
        with torch.autocast(device.type, enabled=False):
            return torch.cat([function(part).cpu() for part in parts])

    def fingerprint(self) -> str:
        """A hash of the weights."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()


@dataclass(frozen=True)
class FitJob:
    """Where a fit runs, and where a long one keeps the checkpoint that it resumes from."""

    hardware: Hardware
    checkpoint: Path
    checkpoint_seconds: float
