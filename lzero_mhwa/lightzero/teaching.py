"""Recording a dataset with a trained agent as the player."""

from pathlib import Path
from typing import Any

from lzero_mhwa.config import Config
from lzero_mhwa.data.episodes import Dataset, write_dataset
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.recording import describe_recording
from lzero_mhwa.games import choose_game
from lzero_mhwa.lightzero.agents import LoadedAgent
from lzero_mhwa.lightzero.env import playable_actions
from lzero_mhwa.lightzero.playing import evaluated, make_envs
from lzero_mhwa.progress import progress_bar
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.weights import file_digest

_RECORDED_AT_ONCE = 8


def record_agent(agent: LoadedAgent, path: Path, config: Config) -> Dataset:
    """Record whole episodes of our frames, whatever the agent sees, up to `data.steps`."""
    player = agent.player
    game = choose_game(player.tasks, config.games[0])
    env_config = player.env_config(game, config.env)
    env_config.record = True
    emulator = AtariGame(game, config.env, env_config.get("recorded_on"))
    emulator.reset(0)
    legal = playable_actions(emulator, env_config)
    name = f"{agent.header['preset']} {file_digest(agent.weights)[:16]}"
    source = describe_recording(name, config.seed, emulator.rom_md5, config.env)
    source |= {"epsilon": config.data.epsilon, "planner": agent.header["protocol"]["planner"]}
    with (
        write_dataset(path, game, legal, source) as writer,
        progress_bar(f"Record {game}", config.data.steps, writer.steps) as bar,
    ):
        played = writer.steps

        def show_progress(observations: dict[int, Any]) -> None:
            nonlocal played
            played += len(observations)
            bar.update(min(played, config.data.steps - 1))

        while writer.steps < config.data.steps:
            # A batch is always played whole, so that an interruption does not change its episodes.
            stored = len(writer.summaries) % _RECORDED_AT_ONCE
            first = len(writer.summaries) - stored
            indices = range(first, first + _RECORDED_AT_ONCE)
            seeds = [derive_seed(config.seed, "record", game, index) for index in indices]
            envs = make_envs(env_config, seeds)
            player.play(game, config.data.epsilon, seeds)
            with evaluated(envs, player.eval_mode, show_progress):
                for episode in envs.episode[stored:]:
                    if writer.steps < config.data.steps:
                        writer.append(episode)
        bar.update(writer.steps)
    return Dataset.open(path)
