"""Train UniZero with MHWA's backbone on an Atari game for 100,000 steps.

python -m zoo.atari.config.atari_unizero_mhwa_config [--env Pong] [--seed 0] [key=value ...]
"""

from lzero_mhwa.cli.train import unizero_main
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.settings import load_config

main_config, create_config = ding_configs(load_config(["unizero"], ["games=Boxing"]))

if __name__ == "__main__":
    unizero_main("unizero")
