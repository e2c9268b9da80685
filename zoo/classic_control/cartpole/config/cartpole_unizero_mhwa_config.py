"""Train UniZero with MHWA's backbone on CartPole.

python -m zoo.classic_control.cartpole.config.cartpole_unizero_mhwa_config [key=value ...]
"""

from lzero_mhwa.cli.train import unizero_main
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.settings import load_config

main_config, create_config = ding_configs(load_config(["unizero-cartpole"]))

if __name__ == "__main__":
    unizero_main("unizero-cartpole")
