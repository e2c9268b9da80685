"""A trained model with its tokenizer, as a run folder stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lzero_mhwa.checkpoint import load_tensors
from lzero_mhwa.config import Config
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import choose_game
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import config_from_dict, with_play_settings
from lzero_mhwa.tokenizer.base import Tokenizer
from lzero_mhwa.tokenizer.storage import load_tokenizer
from lzero_mhwa.weights import load_weights, save_weights


def read_model_file(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights in a `model.safetensors` or a checkpoint, ours or DI-engine's, and the rest."""
    if path.suffix == ".safetensors":
        return load_weights(path, kind)
    state = load_tensors(path)
    return state.get("model", {}), state


def fill_weights(model: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise MhwaError(f"{path} holds a model with other settings or games") from error


def _check_tokenizer(header: Mapping[str, Any], tokenizer: Tokenizer, path: Path) -> None:
    if header.get("tokenizer") != tokenizer.fingerprint():
        raise MhwaError(
            f"{path} was trained with another tokenizer than the run's; restore both from one run"
        )


@dataclass(frozen=True)
class Trained:
    config: Config
    model: Mhwa
    tokenizer: Tokenizer
    hardware: Hardware
    roms: Mapping[str, str | None] = field(default_factory=dict)  # The md5 behind each game's data.

    def __post_init__(self) -> None:
        if self.config.compile and self.hardware.device.type == "cuda":
            self.model.backbone.replay_decoding()

    def find_game(self, name: str | None) -> str:
        return choose_game(self.model.games, name)

    def save(self, run: RunFolder) -> None:
        # Only what shaped the weights: paths would leak into a file that people share.
        settings = {"model": asdict(self.config.model), "loss": asdict(self.config.loss)}
        header = {
            "settings": settings,
            "legal_actions": self.model.legal_actions,
            "tokenizer": self.tokenizer.fingerprint(),
            "roms": dict(self.roms),
        }
        save_weights(run.model_file, "model", self.model.state_dict(), header)

    def load_weights(self, path: Path) -> None:
        tensors, header = read_model_file(path, "model")
        _check_tokenizer(header, self.tokenizer, path)
        fill_weights(self.model, tensors, path)

    @classmethod
    def load(cls, run: RunFolder, overrides: Sequence[str] = ()) -> "Trained":
        """`overrides` may change how the model plays, and not what it is."""
        config = run.config()
        if config.algorithm != "mhwa":
            raise MhwaError(f"{run.path} is a {config.algorithm} run, and this needs an MHWA model")
        if not run.model_file.exists():
            raise run.unfinished(run.model_file)
        tensors, header = load_weights(run.model_file, "model")
        tokenizer = load_tokenizer(run.tokenizer_file)
        _check_tokenizer(header, tokenizer, run.model_file)
        config = config_from_dict({**asdict(config), **header["settings"], "device": "auto"})
        config = with_play_settings(config, overrides)
        model = Mhwa(config.model, tokenizer.config.vocabulary, header["legal_actions"])
        fill_weights(model, tensors, run.model_file)
        hardware = Hardware.select(config.device, config.precision)
        device, roms = hardware.device, header.get("roms", {})
        return cls(config, model.to(device).eval(), tokenizer.to(device), hardware, roms)
