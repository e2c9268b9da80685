"""Train MHWA online from scratch on an Atari game, evaluate it and write a report.

    python -m zoo.atari.config.atari_mhwa_online_config [--env Boxing] [--seed 0] [key=value ...]

`online.planner=mcts` collects with LightZero's tree search, and `online.collectors=2` moves the
collectors and the evaluator to processes of their own.
"""

from lzero_mhwa.cli.train import zoo_main
from lzero_mhwa.lightzero.configs import ding_configs
from lzero_mhwa.settings import load_config

main_config, create_config = ding_configs(load_config(["quick", "online"], ["games=Boxing"]))

if __name__ == "__main__":
    zoo_main(lambda chosen: [*(chosen or ["quick"]), "online"])
