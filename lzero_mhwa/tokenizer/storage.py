"""Creating, saving and loading a tokenizer of either kind."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.tokenizer.base import Tokenizer
from lzero_mhwa.tokenizer.patch import PatchTokenizer
from lzero_mhwa.tokenizer.vqvae import VqVae
from lzero_mhwa.weights import load_weights, save_weights

_KINDS: dict[str, Callable[[TokenizerConfig], Tokenizer]] = {
    "patch": PatchTokenizer,
    "vqvae": VqVae,
}


def new_tokenizer(config: TokenizerConfig) -> Tokenizer:
    return _KINDS[config.kind](config)


def save_tokenizer(tokenizer: Tokenizer, path: Path) -> None:
    save_weights(path, "tokenizer", tokenizer.state_dict(), {"config": asdict(tokenizer.config)})


def load_tokenizer(path: Path) -> Tokenizer:
    tensors, header = load_weights(path, "tokenizer")
    tokenizer = new_tokenizer(TokenizerConfig(**header["config"]))
    tokenizer.load_state_dict(tensors)
    return tokenizer
