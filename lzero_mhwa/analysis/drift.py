"""The open-loop test: given four frames and the true actions, imagine the next four."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import Trained

GIVEN, IMAGINED = 4, 4
_WINDOWS_PER_PASS = 32


class NoWindowsError(MhwaError):
    """Every episode is shorter than the test."""


@dataclass(frozen=True)
class Rollouts:
    real: NDArray[np.uint8]  # (N, 8, 84, 84)
    reconstructed: NDArray[np.uint8]  # (N, 4, 84, 84): the true last four, through the tokenizer
    imagined: NDArray[np.uint8]  # (N, 4, 84, 84)
    held_out: bool

    def errors(self) -> dict[str, Any]:
        """MSE in squared gray levels (0 to 255) and SSIM, each a list by imagined step."""
        truth = self.real[:, GIVEN:]
        guesses = {
            "model": self.imagined,
            "copy_last_frame": np.broadcast_to(self.real[:, GIVEN - 1 : GIVEN], truth.shape),
            "tokenizer": self.reconstructed,
        }
        errors: dict[str, Any] = {"windows": len(truth), "held_out": self.held_out}
        for name, guess in guesses.items():
            squared = np.square(guess.astype(np.float32) - truth)
            errors[f"{name}_mse"] = squared.mean((0, 2, 3), dtype=np.float64).tolist()
            errors[f"{name}_ssim"] = [
                float(structural_similarity(a, b, data_range=255, channel_axis=0))
                for a, b in zip(guess.swapaxes(0, 1), truth.swapaxes(0, 1), strict=True)
            ]
        return errors

    def strip(self) -> NDArray[np.uint8]:
        """A window of median motion, real above imagined: (2, 8, 84, 84)."""
        motion = np.count_nonzero(self.real[:, GIVEN - 1] != self.real[:, -1], axis=(1, 2))
        window = np.argsort(motion, kind="stable")[len(motion) // 2]
        dreamt = np.concatenate([self.real[window, :GIVEN], self.imagined[window]])
        return np.stack([self.real[window], dreamt])


def unseen_episodes(
    datasets: Sequence[Dataset], held_out: int
) -> tuple[list[tuple[Dataset, int]], bool]:
    """The held-out episodes and True; or, if the data had none to spare, its last and False.

    Episodes whose frames were deleted are left out.
    """
    spared = [
        (dataset, index)
        for dataset in datasets
        for index in range(dataset.training_episodes(held_out), len(dataset))
    ]
    chosen = spared or [(dataset, len(dataset) - 1) for dataset in datasets]
    return [(dataset, index) for dataset, index in chosen if dataset.has_frames(index)], bool(
        spared
    )


def roll_out(trained: Trained, game: str, datasets: Sequence[Dataset]) -> Rollouts:
    config, tokenizer, device = trained.config, trained.tokenizer, trained.hardware.device
    episodes, held_out = unseen_episodes(datasets, config.data.held_out_episodes)
    seed = derive_seed(config.seed, "drift", game)
    frames, actions = _sample_windows(episodes, config.eval.drift_windows, seed)
    imagination = Imagination(trained.model, config.acting_frames, config.plan.draft)
    reconstructed, imagined = [], []
    with progress_bar(f"Imagine {game}", len(frames)) as bar:
        for first in range(0, len(frames), _WINDOWS_PER_PASS):
            rows = slice(first, first + _WINDOWS_PER_PASS)
            true_tokens = tokenizer.encode(np.concatenate(frames[rows]))
            true_tokens = true_tokens.reshape(-1, GIVEN + IMAGINED, true_tokens.shape[1])
            tokens = torch.from_numpy(true_tokens[:, :GIVEN]).to(device)
            played = torch.from_numpy(actions[rows]).to(device)
            lengths = played.new_full((len(played),), GIVEN)
            games = torch.full_like(lengths, trained.model.games.index(game))
            nodes = imagination.start(History(tokens, played[:, :GIVEN], lengths, games))
            steps = []
            for step in range(GIVEN - 1, GIVEN - 1 + IMAGINED):
                nodes = imagination.step(nodes, played[:, step, None, None]).nodes
                steps.append(nodes.tokens)
            imagined.append(tokenizer.decode(torch.cat(steps, 1).flatten(0, 1).cpu().numpy()))
            reconstructed.append(tokenizer.decode(np.concatenate(true_tokens[:, GIVEN:])))
            bar.update(first + len(played))
    shape = frames[:, GIVEN:].shape
    return Rollouts(
        frames,
        np.concatenate(reconstructed).reshape(shape),
        np.concatenate(imagined).reshape(shape),
        held_out,
    )


def _sample_windows(
    episodes: Sequence[tuple[Dataset, int]], count: int, seed: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    length = GIVEN + IMAGINED
    choices = [max(data.summaries[index].steps - length + 1, 0) for data, index in episodes]
    if not any(choices):
        raise NoWindowsError(
            f"measuring drift needs the frames of an episode of {length} steps or more"
        )
    picks = np.random.default_rng(seed).choice(
        sum(choices), min(count, sum(choices)), replace=False
    )
    frames, actions = [], []
    for (dataset, index), available in zip(episodes, choices, strict=True):
        starts = picks[(picks >= 0) & (picks < available)]
        picks = picks - available
        if len(starts):
            episode, steps = dataset.episode(index), starts[:, None] + np.arange(length)
            frames.append(episode.frames[steps])
            actions.append(episode.actions[steps])
    return np.concatenate(frames), np.concatenate(actions)
