"""The training windows in DI-engine's registry."""

from dataclasses import asdict
from functools import lru_cache
from itertools import count

from easydict import EasyDict
from torch.utils.data import Dataset

from lzero_mhwa.data.windows import Windows, WindowSampler
from lzero_mhwa.learning.losses import window_length
from lzero_mhwa.lightzero.upstream import DATASET_REGISTRY
from lzero_mhwa.preparation.inputs import resolve_inputs
from lzero_mhwa.preparation.tokens import prepare_sources
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.settings import config_from_dict


class WindowDataset(Dataset[Windows]):
    """Building it records, fits and tokenizes whatever the run folder still lacks.

    DI-engine's offline pipeline evaluates only between epochs, and draws items by shuffling all
    indices. So an epoch is one evaluation interval, and each item is the next row of the batches.
    """

    def __init__(self, cfg: EasyDict) -> None:
        # The policy is built later and sees only `cfg.policy`, so it learns here what the pipeline
        # has made of the experiment's name and seed.
        cfg.policy.run_dir, cfg.policy.settings.seed = cfg.exp_name, cfg.seed
        self._config = config = resolve_inputs(config_from_dict(cfg.policy.settings))
        cfg.policy.settings = asdict(config)
        run = RunFolder(cfg.exp_name)
        sources = prepare_sources(config, run)
        # So does the environment, which must not play another ROM than the data's.
        game = cfg.env.game if cfg.env.game in config.games else config.games[0]
        data = run.read(run.data_file)["games"][game]
        cfg.env.update(game=game, protocol=asdict(config.env), recorded_on=data.get("rom_md5"))
        cfg.policy.game = game
        self._sampler = WindowSampler(
            sources, window_length(config.model.context_frames, config.loss)
        )
        self._epoch_updates: int = cfg.policy.eval.evaluator.eval_freq
        self._drawn = count()
        self._latest_batch = lru_cache(1)(self.batch)

    def __len__(self) -> int:
        return self._epoch_updates * self._config.train.batch_size

    def __getitem__(self, index: int) -> Windows:
        range(len(self))[index]  # Iterating without a loader must end too.
        update, row = divmod(next(self._drawn), self._config.train.batch_size)
        return self._latest_batch(update).rows(slice(row, row + 1))

    def batch(self, update: int, size: int | None = None) -> Windows:
        """The batch of an update, which is the same however often the run was interrupted."""
        seed = derive_seed(self._config.seed, "batch", update)
        return self._sampler.sample(self._config.train.batch_size if size is None else size, seed)


DATASET_REGISTRY.register("mhwa", WindowDataset)
