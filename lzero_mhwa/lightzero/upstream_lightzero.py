"""Everything that the plugin takes from LightZero, which offline training never has to import."""

from lzero_mhwa.lightzero import upstream  # noqa: F401  DI-engine's quiet import comes first.
from lzero_mhwa.quiet import quiet_imports

with quiet_imports():
    from lzero.mcts import MuZeroGameBuffer
    from lzero.model import common as networks
    from lzero.policy import scaling_transform
    from lzero.worker import MuZeroCollector, MuZeroEvaluator

__all__ = [
    "MuZeroCollector",
    "MuZeroEvaluator",
    "MuZeroGameBuffer",
    "networks",
    "scaling_transform",
]
