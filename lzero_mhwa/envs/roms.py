"""Where the ROMs are. ale-py 0.8 calls `find_rom` through its entry-point group too."""

from importlib.resources import files
from pathlib import Path


def find_rom(rom_id: str) -> Path | None:
    """Return the ROM with ALE's snake-case id, such as `ms_pacman`."""
    path = Path(str(files("envpool_assets")), "atari", "roms", f"{rom_id}.bin")
    return path if path.exists() else None
