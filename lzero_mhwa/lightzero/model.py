"""The model in DI-engine's registry."""

from collections.abc import Mapping, Sequence
from typing import Any

from lzero_mhwa.config import ModelConfig
from lzero_mhwa.lightzero.upstream import MODEL_REGISTRY
from lzero_mhwa.model.mhwa import Mhwa


class RegisteredMhwa(Mhwa):
    """Takes plain keywords, as `create_model` passes them."""

    def __init__(
        self, vocabulary: int, legal_actions: Mapping[str, Sequence[int]], **settings: Any
    ) -> None:
        super().__init__(ModelConfig(**settings), vocabulary, legal_actions)


MODEL_REGISTRY.register("mhwa", RegisteredMhwa)
