"""The commands that use a finished run: `eval`, `drift` and `dream`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lzero_mhwa.analysis.tables import drift_table, score_table
from lzero_mhwa.cli.common import AsJson, Overrides, Run, Seed, as_overrides, print_table
from lzero_mhwa.errors import MhwaError

if TYPE_CHECKING:
    from lzero_mhwa.run import RunFolder
    from lzero_mhwa.trained import Trained

Games = Annotated[
    list[str] | None, typer.Option("--game", help="One of the run's games. [default: all]")
]


def _check_settings(path: Path, overrides: list[str]) -> "RunFolder":
    """Refuse a typing mistake before torch loads."""
    from lzero_mhwa.run import RunFolder
    from lzero_mhwa.settings import with_play_settings

    run = RunFolder(path)
    with_play_settings(run.config(), overrides)
    return run


def _load(path: Path, overrides: list[str]) -> tuple["RunFolder", "Trained"]:
    run = _check_settings(path, overrides)

    from lzero_mhwa.hardware import tune_process
    from lzero_mhwa.trained import Trained

    tune_process()
    return run, Trained.load(run, overrides)


def _chosen(trained: "Trained", games: list[str] | None) -> list[str]:
    return list(dict.fromkeys(map(trained.find_game, games or trained.model.games)))


def evaluate(
    path: Annotated[
        Path, typer.Argument(help="A run folder, or a checkpoint of LightZero's.", metavar="RUN")
    ],
    overrides: Overrides = None,
    planner: Annotated[str | None, typer.Option(help="greedy, beam or mcts.")] = None,
    protocol: Annotated[str | None, typer.Option(help="sticky or jowa.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes for each game.")] = None,
    games: Games = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Play whole episodes and print the scores. Defaults are the run's; it is left as it is."""
    given = {
        "eval.planner": planner,
        "eval.protocol": protocol,
        "eval.episodes": episodes,
        "seed": seed,
    }
    settings = as_overrides(given, overrides)
    if not path.is_file():
        _check_settings(path, settings)

    from lzero_mhwa.lightzero.agents import load_agent

    results = load_agent(path.expanduser(), settings).results(games or [])
    if as_json:
        print(json.dumps(results))
    else:
        print_table(score_table(results))


def drift(
    path: Run,
    overrides: Overrides = None,
    games: Games = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Imagine four steps open loop on held-out episodes, and compare with the real frames."""
    run, trained = _load(path, as_overrides({"seed": seed}, overrides))

    from lzero_mhwa.analysis.drift import roll_out
    from lzero_mhwa.preparation.datasets import open_datasets

    data = open_datasets(trained.config, run)
    errors = {
        game: roll_out(trained, game, data[game]).errors() for game in _chosen(trained, games)
    }
    if as_json:
        print(json.dumps({"seed": trained.config.seed, "games": errors}))
    else:
        for game, figures in errors.items():
            print_table(drift_table(game, figures))


def dream(
    path: Run,
    overrides: Overrides = None,
    game: Annotated[str | None, typer.Option(help="[default: the run's first game]")] = None,
    play: Annotated[bool, typer.Option("--play", help="Play in the dream, in a window.")] = False,
    sample: Annotated[bool, typer.Option("--sample", help="Draw frames at random.")] = False,
    steps: Annotated[int, typer.Option(min=1, max=2000, help="Length of the clip.")] = 300,
    wake_every: Annotated[
        int, typer.Option(min=1, help="Steps between returns to the real frames.")
    ] = 15,
    out: Annotated[
        Path | None, typer.Option(help="A .gif or .webp. [default: RUN/dream-GAME.gif]")
    ] = None,
    seed: Seed = None,
) -> None:
    """Write a clip of the game beside the model's dream of it, or play inside the dream."""
    if out and out.suffix.lower() not in (".gif", ".webp"):
        raise MhwaError(f"--out must end in .gif or .webp, not {out.name!r}")
    run, trained = _load(path, as_overrides({"seed": seed}, overrides))

    from lzero_mhwa.analysis.pictures import encode_images
    from lzero_mhwa.dream import DreamEnv
    from lzero_mhwa.dream_viewer import play_with_keyboard, side_by_side
    from lzero_mhwa.files import write_bytes

    env = DreamEnv(trained, game or trained.model.games[0], sample, "rgb_array")
    if play:
        print(f"Score in the dream: {play_with_keyboard(env, trained.config.seed):.1f}")
        return
    out = out or run.path / f"dream-{env.game}.gif"
    write_bytes(out, encode_images(side_by_side(trained, env, steps, wake_every), out.suffix[1:]))
    print(f"The game (left) and the dream (right): {out}")
