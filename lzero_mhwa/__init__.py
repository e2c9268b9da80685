"""MHWA: a multi-timescale hierarchical world-action model for offline Atari."""

from importlib import import_module

TYPE_CHECKING = False  # `zoo_finder` loads this file whenever Python starts, and `typing` is slow.
if TYPE_CHECKING:
    from typing import Any

    from lzero_mhwa.agent import Agent
    from lzero_mhwa.data.episodes import Dataset, Episode
    from lzero_mhwa.dream import DreamEnv
    from lzero_mhwa.errors import MhwaError
    from lzero_mhwa.importers.importing import import_arrays, import_data

__version__ = "0.2.1"
__all__ = ["Agent", "Dataset", "DreamEnv", "Episode", "MhwaError", "import_arrays", "import_data"]

# Imported on first use, so that `mhwa --help` and ale-py's ROM look-up do not wait for torch.
_MODULES = {
    "Agent": "agent",
    "Dataset": "data.episodes",
    "DreamEnv": "dream",
    "Episode": "data.episodes",
    "MhwaError": "errors",
    "import_arrays": "importers.importing",
    "import_data": "importers.importing",
}


def __getattr__(name: str) -> "Any":
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
