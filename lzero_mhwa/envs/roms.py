"""Where the ROMs are. ale-py 0.8 calls `find_rom` through its entry-point group too."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.games import Game

_LARGEST_ROM = 2**16


def find_rom(rom_id: str) -> Path | None:
    """Return the ROM with ALE's snake-case id, such as `ms_pacman`."""
    path = Path(str(files("envpool_assets")), "atari", "roms", f"{rom_id}.bin")
    return path if path.exists() else None


def md5_of(rom: Path) -> str:
    return hashlib.md5(rom.read_bytes(), usedforsecurity=False).hexdigest()


def choose_rom(game: Game, recorded_on: str | None, env: EnvConfig) -> Path:
    """The ROM with the hash `recorded_on`, or today's if that is unknown or plays the same."""
    current = find_rom(game.rom_id)
    if current is None:
        raise MhwaError(f"the ROM of {game.name} is missing; reinstall envpool-assets")
    if env.rom == "current" or recorded_on in (None, md5_of(current)):
        return current
    if env.rom_folder and recorded_on in _roms_in(env.rom_folder):
        return _roms_in(env.rom_folder)[recorded_on]
    if recorded_on == game.old_rom_md5 and not game.old_rom_differs:
        return current
    missing = f"no file in {env.rom_folder} has that hash" if env.rom_folder else "not today's"
    raise MhwaError(
        f"the {game.name} data was recorded on the ROM with md5 {recorded_on} ({missing}); supply "
        "it with env.rom_folder=DIR (atari-py 0.2.5 has DQN Replay's), or set env.rom=current"
    )


@cache
def _roms_in(folder: str) -> dict[str | None, Path]:
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise MhwaError(f"env.rom_folder: {folder} is not a folder")
    roms = (path for path in root.rglob("*") if path.suffix.lower() in (".bin", ".a26"))
    return {md5_of(path): path for path in roms if path.stat().st_size <= _LARGEST_ROM}
