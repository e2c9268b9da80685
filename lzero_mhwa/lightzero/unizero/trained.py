"""A latent model with its settings, as a run folder stores them."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from lzero_mhwa.config import Config
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.lightzero.unizero.model import LatentModel
from lzero_mhwa.lightzero.unizero.tasks import find_spaces
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import fill_weights, read_model_file
from lzero_mhwa.weights import save_weights

_KIND = "latent model"


@dataclass(frozen=True)
class LatentTrained:
    config: Config
    model: LatentModel
    hardware: Hardware

    @classmethod
    def new(cls, config: Config) -> "LatentTrained":
        hardware, spaces = Hardware.select(config.device, config.precision), find_spaces(config)
        torch.manual_seed(derive_seed(config.seed, "weights"))
        return cls(config, LatentModel(config, spaces).to(hardware.device).eval(), hardware)

    def save(self, run: RunFolder) -> None:
        header = {"settings": {"model": asdict(self.config.model)}, "tasks": self.config.tasks}
        save_weights(run.model_file, _KIND, self.model.state_dict(), header)

    def load_weights(self, path: Path) -> None:
        fill_weights(self.model, read_model_file(path, _KIND)[0], path)
