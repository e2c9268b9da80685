"""Creating, saving and loading a tokenizer of either kind."""

import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from lzero_mhwa.checkpoint import load_tensors
from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.tokenizer.base import Tokenizer
from lzero_mhwa.tokenizer.patch import PatchTokenizer
from lzero_mhwa.tokenizer.vqvae import VqVae
from lzero_mhwa.weights import load_weights, save_weights

_KINDS: dict[str, Callable[[TokenizerConfig], Tokenizer]] = {
    "patch": PatchTokenizer,
    "vqvae": VqVae,
}
_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.)+")  # From torch.compile and DDP.


def new_tokenizer(config: TokenizerConfig) -> Tokenizer:
    return _KINDS[config.kind](config)


def save_tokenizer(tokenizer: Tokenizer, path: Path) -> None:
    save_weights(path, "tokenizer", tokenizer.state_dict(), {"config": asdict(tokenizer.config)})


def load_tokenizer(path: Path) -> Tokenizer:
    """Read one of ours, or JOWA's `tokenizer.pt`."""
    if path.suffix.lower() in (".pt", ".pth"):
        return _load_jowa_tokenizer(path)
    tensors, header = load_weights(path, "tokenizer")
    tokenizer = new_tokenizer(TokenizerConfig(**header["config"]))
    tokenizer.load_state_dict(tensors)
    return tokenizer


def _load_jowa_tokenizer(path: Path) -> Tokenizer:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise MhwaError(f"{path} is a Git LFS pointer; fetch the weights with `git lfs pull`")
    tensors = {_WRAPPERS.sub("", str(name)): value for name, value in load_tensors(path).items()}
    tokenizer = VqVae(TokenizerConfig())
    expected = tokenizer.state_dict()
    for name, tensor in expected.items():
        if getattr(tensors.get(name), "shape", None) != tensor.shape:
            raise MhwaError(f"{path} is not JOWA's tokenizer: it lacks {name} {[*tensor.shape]}")
    # The rest of the file is the perceptual network that trained it.
    tokenizer.load_state_dict({name: tensors[name] for name in expected})
    return tokenizer
