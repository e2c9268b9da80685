"""A run's tokenizer, and the tokens of its training episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from lzero_mhwa.config import Config
from lzero_mhwa.data.clips import sample_clips
from lzero_mhwa.data.episodes import Dataset
from lzero_mhwa.data.tokens import cached_tokens, stored_tokenizer
from lzero_mhwa.data.windows import Source
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.preparation.datasets import prepare_datasets
from lzero_mhwa.ranks import Ranks
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.tokenizer.base import Clips, FitJob, Tokenizer
from lzero_mhwa.tokenizer.quality import loses_motion
from lzero_mhwa.tokenizer.storage import load_tokenizer, new_tokenizer, save_tokenizer

Datasets = Mapping[str, Sequence[Dataset]]


def prepare_sources(config: Config, run: RunFolder) -> list[Source]:
    """Do whatever is still missing, and return the tokens of the training episodes."""
    ranks = Ranks.current()
    with ranks.leader_first():
        datasets = prepare_datasets(config, run)
    tokenizer = prepare_tokenizer(config, run, datasets)
    cache = Path(config.data.token_cache).expanduser() if config.data.token_cache else run.tokens
    inherited = [RunFolder(config.finetune.source).tokens] if config.finetune.source else []
    sources = []
    with ranks.leader_first():
        for game, parts in enumerate(datasets.values()):
            for dataset in parts:
                kept = dataset.summaries[: dataset.training_episodes(config.data.held_out_episodes)]
                tokens = cached_tokens(dataset, tokenizer, cache, inherited)
                sources.append(Source(game, tokens, sum(episode.steps for episode in kept)))
    return sources


def prepare_tokenizer(config: Config, run: RunFolder, datasets: Datasets) -> Tokenizer:
    hardware, ranks = Hardware.select(config.device, config.precision), Ranks.current()
    if ranks.any(not run.tokenizer_file.exists()):
        job = FitJob(hardware, run.tokenizer_checkpoint, config.train.checkpoint_seconds)
        tokenizer = _obtain_tokenizer(config, datasets, job)
        with ranks.leader_first():
            if ranks.leads:
                save_tokenizer(tokenizer, run.tokenizer_file)
                run.tokenizer_checkpoint.unlink(missing_ok=True)
    return load_tokenizer(run.tokenizer_file).to(hardware.device)


def _obtain_tokenizer(config: Config, datasets: Datasets, job: FitJob) -> Tokenizer:
    if config.tokenizer.path:
        return load_tokenizer(Path(config.tokenizer.path))
    seed = derive_seed(config.seed, "tokenizer")
    torch.manual_seed(seed)
    tokenizer = new_tokenizer(config.tokenizer).to(job.hardware.device)
    if not config.finetune.source:
        tokenizer.fit(_clips(config, datasets, seed), seed, job)
        return tokenizer
    parent, wish = RunFolder(config.finetune.source), config.finetune.tokenizer
    tokenizer.load_state_dict(load_tokenizer(parent.tokenizer_file).state_dict())
    if wish == "adapt" or (wish == "auto" and not set(datasets) <= set(parent.config().games)):
        clips = _clips(config, datasets, seed)
        if wish == "adapt" or Ranks.current().any(loses_motion(tokenizer, clips[0])):
            tokenizer.adapt(clips, seed, job)
    return tokenizer


def _clips(config: Config, datasets: Datasets, seed: int) -> list[Clips]:
    return [
        [
            clip
            for dataset in parts
            for clip in sample_clips(
                dataset,
                range(dataset.training_episodes(config.data.held_out_episodes)),
                -(-config.tokenizer.fit_frames // (len(datasets) * len(parts))),
                seed,
            )
        ]
        for parts in datasets.values()
    ]


def store_tokens(dataset: Dataset, tokenizer: Tokenizer) -> None:
    """Keep tokens and their tokenizer in the dataset's folder, to stand in for the frames."""
    path = stored_tokenizer(dataset)
    cached_tokens(dataset, tokenizer, path.parent)
    save_tokenizer(tokenizer, path)
