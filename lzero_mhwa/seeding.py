"""Independent random streams, each a pure function of the seed and of what it is for.

Nothing random carries over from one episode or update to the next, so resuming needs no stored
generator state, and evaluation never shares a seed with recording.
"""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a 31-bit seed, the widest that the emulator takes."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:4], "little") >> 1
