"""The training windows in DI-engine's registry."""

import numpy as np
from easydict import EasyDict
from torch.utils.data import Dataset

from lzero_mhwa.data.windows import Windows, WindowSampler
from lzero_mhwa.learning.losses import window_length
from lzero_mhwa.lightzero.upstream import DATASET_REGISTRY
from lzero_mhwa.preparation import prepare_sources
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.settings import config_from_dict


class WindowDataset(Dataset[Windows]):
    """Building it records, fits and tokenizes whatever the run folder still lacks."""

    def __init__(self, cfg: EasyDict) -> None:
        self._config = config = config_from_dict(cfg.policy.settings)
        sources = prepare_sources(config, RunFolder(cfg.policy.run_dir))
        self._sampler = WindowSampler(
            sources, window_length(config.model.context_frames, config.loss)
        )
        self._starts = np.cumsum([0, *(source.steps for source in sources)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Windows:
        """The window that starts at a step, as a batch of one."""
        step = range(len(self))[index]
        source = np.searchsorted(self._starts, [step], "right") - 1
        return self._sampler.read(source, step - self._starts[source])

    def batch(self, update: int) -> Windows:
        """The batch of an update, which is the same however often the run was interrupted."""
        seed = derive_seed(self._config.seed, "batch", update)
        return self._sampler.sample(self._config.train.batch_size, seed)


DATASET_REGISTRY.register("mhwa", WindowDataset)
