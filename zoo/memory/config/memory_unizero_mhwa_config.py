"""Train UniZero with MHWA's backbone on VisualMatch.

    python -m zoo.memory.config.memory_unizero_mhwa_config [--seed 0] [key=value ...]

`unizero.memory_length=N` sets the steps between the cue and the doors.
"""

from lzero_mhwa.cli.train import unizero_main
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.settings import load_config

main_config, create_config = ding_configs(load_config(["unizero-visual-match"]))

if __name__ == "__main__":
    unizero_main("unizero-visual-match")
