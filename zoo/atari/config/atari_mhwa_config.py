"""Train MHWA offline on an Atari game, evaluate it and write a report.

    python -m zoo.atari.config.atari_mhwa_config [--env Boxing] [--seed 0] [key=value ...]

From Python, change `main_config.exp_name` and `main_config.policy.settings`, and pass
`[main_config, create_config]` to `lzero_mhwa.lightzero.entry.train_mhwa`.
"""

from lzero_mhwa.cli.train import zoo_main
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.settings import load_config

main_config, create_config = ding_configs(load_config(["quick"], ["games=Boxing"]))

if __name__ == "__main__":
    zoo_main()
