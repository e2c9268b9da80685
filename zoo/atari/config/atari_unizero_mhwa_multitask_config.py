"""Train one UniZero with MHWA's backbone on Pong, MsPacman, Seaquest and Boxing.

python -m zoo.atari.config.atari_unizero_mhwa_multitask_config [--seed 0] [key=value ...]
"""

from lzero_mhwa.cli.train import unizero_main
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.settings import load_config

main_config, create_config = ding_configs(load_config(["unizero-multitask"]))

if __name__ == "__main__":
    unizero_main("unizero-multitask")
