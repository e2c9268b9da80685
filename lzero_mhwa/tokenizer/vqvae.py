"""The paper's convolutional VQ-VAE, and its training."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lzero_mhwa.checkpoint import load_checkpoint, run_checkpointed, save_checkpoint
from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.constants import TOKEN_GRID
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.ranks import Ranks
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.tokenizer.base import Clips, FitJob, Tokenizer
from lzero_mhwa.tokenizer.conv_layers import Decoder, Encoder
from lzero_mhwa.tokenizer.distinct import full_resolution


def _to_unit_range(frames: Tensor) -> Tensor:
    """uint8 (N, 84, 84) to (N, 1, 84, 84) in [-1, 1]."""
    return frames[:, None].float() / 255 * 2 - 1


class VqVae(Tokenizer):
    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__(config)
        width = config.code_width
        self.encoder = Encoder(config.channels, width)
        self.pre_quant_conv = nn.Conv2d(width, width, 1)
        self.embedding = nn.Embedding(config.vocabulary, width)
        self.post_quant_conv = nn.Conv2d(width, width, 1)
        self.decoder = Decoder(config.channels, width)
        # Channels last, which is the layout that CPU and GPU convolutions are fastest in.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def frames_per_pass(self) -> int:
        return 256 if self.code_vectors.is_cuda else 16  # A frame's feature map is 1.8 MB.

    @property
    def code_vectors(self) -> Tensor:
        return self.embedding.weight.detach()

    def latents(self, frames: Tensor) -> Tensor:
        """Map uint8 frames to vectors (N, 36, C) that are not yet quantized."""
        return self._as_vectors(self.encoder(_to_unit_range(frames)))

    def _as_vectors(self, encoded: Tensor) -> Tensor:
        maps: Tensor = self.pre_quant_conv(encoded)
        return maps.flatten(2).mT.float()

    def latents_by_distinct_rows(self, frames: Tensor) -> Tensor:
        """`latents`, faster on the CPU, without gradients."""
        encoder, values = self.encoder, _to_unit_range(torch.arange(256))[:, 0]
        maps = [encoder.shrink(full_resolution(encoder, frame, values)) for frame in frames]
        return self._as_vectors(encoder.finish(torch.cat(maps)))

    def nearest_codes(self, latents: Tensor) -> Tensor:
        codes = self.code_vectors
        with torch.autocast(latents.device.type, enabled=False):
            return F.linear(latents.detach(), codes, -0.5 * codes.square().sum(1)).argmax(-1)

    def render(self, vectors: Tensor) -> Tensor:
        """Map vectors (N, 36, C) to images (N, 1, 84, 84) in about [-1, 1]."""
        maps = vectors.mT.unflatten(2, (TOKEN_GRID, TOKEN_GRID))
        images: Tensor = self.decoder(self.post_quant_conv(maps))
        return images.float()

    def _encode(self, frames: Tensor) -> Tensor:
        latents = self.latents_by_distinct_rows if frames.is_cpu else self.latents
        # cuDNN rounds to TF32 by default, which would change tokens.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.nearest_codes(latents(frames))

    def _decode(self, tokens: Tensor) -> Tensor:
        images = self.render(self.embedding(tokens))[:, 0]
        return ((images + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)

    def fit(self, games: Sequence[Clips], seed: int, job: FitJob) -> None:
        self._train(VqVaeTrainer(self, games, seed, job.hardware), job)

    def adapt(self, games: Sequence[Clips], seed: int, job: FitJob) -> None:
        self._train(VqVaeTrainer(self, games, seed, job.hardware, codes_fitted=True), job)

    def ancestors(self, original: Tokenizer) -> Tensor:
        return torch.arange(self.config.vocabulary)  # Codes move with the encoder.

    def _train(self, trainer: "VqVaeTrainer", job: FitJob) -> None:
        if job.checkpoint.exists():
            trainer.load_state_dict(load_checkpoint(job.checkpoint))
        with progress_bar("Fit tokenizer", self.config.updates, trainer.updates) as bar:
            run_checkpointed(
                range(trainer.updates, self.config.updates),
                lambda step: bar.update(step + 1, f"loss {trainer.update():.4f}"),
                lambda: save_checkpoint(job.checkpoint, trainer.state_dict()),
                job.checkpoint_seconds,
            )


class VqVaeTrainer:
    """L1 + L2 on changed pixels + codebook + commitment, with a straight-through gradient.

    The paper's perceptual loss needs a downloaded VGG. The loss on changed pixels stands in for
    it, and is what makes a ball of four pixels worth a code.
    """

    def __init__(
        self,
        model: VqVae,
        games: Sequence[Clips],
        seed: int,
        hardware: Hardware,
        codes_fitted: bool = False,
    ) -> None:
        self.updates = 0
        self._model = model
        self._games = games
        self._seed = seed
        self._hardware = hardware
        self._optimizer = torch.optim.Adam(
            model.parameters(), model.config.learning_rate, fused=True
        )
        self._used = torch.full((model.config.vocabulary,), codes_fitted, device=hardware.device)
        self._ranks = Ranks.current()

    def update(self) -> float:
        model, config = self._model, self._model.config
        generator = np.random.default_rng(derive_seed(self._seed, "tokenizer", self.updates))
        previous, frames = self._sample_pairs(generator).to(self._hardware.device)
        ranks, changed = self._ranks, frames != previous
        rows, changed_pixels = ranks.rows(config.batch_size), changed.sum().clamp(min=1)
        frames, changed = frames[rows], changed[rows]
        with self._hardware.autocast():
            latents = model.latents(frames)
        # Not near the end, when the decoder would have no time to learn the new codes.
        if self.updates % config.revive_every == 0 and self.updates <= 0.8 * config.updates:
            self._revive_unused_codes(ranks.gather(latents.detach(), config.batch_size), generator)
        tokens = model.nearest_codes(latents)
        self._used[ranks.gather(tokens, config.batch_size)] = True
        quantized = model.embedding(tokens)
        with self._hardware.autocast():
            images = model.render(latents + (quantized - latents).detach())
        error = (images - _to_unit_range(frames)).abs()[:, 0]
        # With both weights 1, the codebook and commitment terms have the second term's gradient.
        loss = (error.mean() + F.mse_loss(quantized, latents)) * (len(frames) / config.batch_size)
        loss = loss + config.motion_weight * (error.square() * changed).sum() / changed_pixels
        total = float(ranks.sum(loss.detach()))
        if not math.isfinite(total):
            raise MhwaError(f"the tokenizer's loss is not finite at step {self.updates + 1}")
        self._optimizer.zero_grad()
        loss.backward()
        ranks.sum_gradients(list(model.parameters()))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in self._optimizer.param_groups:
            group["lr"] = config.learning_rate * min(1, 3 * (1 - self.updates / config.updates))
        self._optimizer.step()
        self.updates += 1
        return total

    def _sample_pairs(self, generator: np.random.Generator) -> Tensor:
        """Frames and the ones before them, as (2, B, 84, 84)."""
        pairs = []
        for game in generator.integers(len(self._games), size=self._model.config.batch_size):
            clip = self._games[game][generator.integers(len(self._games[game]))]
            index = generator.integers(len(clip))
            pairs.append(clip[[max(index - 1, 0), index]])
        return torch.from_numpy(np.stack(pairs, 1))

    def _revive_unused_codes(self, latents: Tensor, generator: np.random.Generator) -> None:
        """Move codes unused since the last call onto the latents that are served worst."""
        model = self._model
        latents = latents.flatten(0, 1)
        dead = (~self._used).nonzero()[:, 0]
        error = (latents - model.code_vectors[model.nearest_codes(latents)]).square().sum(1)
        worst = error.argsort(descending=True, stable=True)[: len(dead)]
        revived = dead[generator.permutation(len(dead))[: len(worst)]]
        model.code_vectors[revived] = latents[worst]
        self._used.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {
            "updates": self.updates,
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "used": self._used,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._used.copy_(state["used"])
