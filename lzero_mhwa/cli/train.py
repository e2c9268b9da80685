"""`mhwa train`, and the same job in the form of LightZero's zoo scripts."""

import time
from pathlib import Path
from typing import Annotated

import typer

from lzero_mhwa.analysis.tables import score_table
from lzero_mhwa.cli.common import Overrides, Presets, RunDir, Seed, new_app, print_table, run_app


def train(
    overrides: Overrides = None,
    presets: Presets = None,
    games: Annotated[
        list[str] | None, typer.Option("--game", help="A game; repeat for more. [default: Boxing]")
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(help="A dataset folder; repeat for more. Games without one are recorded."),
    ] = None,
    run_dir: RunDir = None,
    seed: Seed = None,
) -> None:
    """Record, tokenize, train, evaluate and report. Run it again to resume."""
    from lzero_mhwa.settings import load_config

    started = time.monotonic()
    given = {"games": games, "data.paths": data, "seed": seed}
    config = load_config(presets or [], overrides or [], given)

    from lzero_mhwa.lightzero.configs import ding_configs
    from lzero_mhwa.preparation import resolve_inputs

    main_config, create_config = ding_configs(resolve_inputs(config), run_dir)

    from lzero_mhwa.lightzero.entry import train_mhwa
    from lzero_mhwa.run import RunFolder

    print_table(score_table(train_mhwa([main_config, create_config])))
    minutes, seconds = divmod(round(time.monotonic() - started), 60)
    print(
        f"Done in {minutes} min {seconds} s. Report: {RunFolder(main_config.exp_name).report_file}"
    )


def zoo_main() -> None:
    """Run a zoo script's command line."""
    app = new_app()

    @app.command(help=train.__doc__)
    def script(
        overrides: Overrides = None,
        env: Annotated[
            list[str] | None, typer.Option(help="A game; repeat for more. [default: Boxing]")
        ] = None,
        seed: Seed = None,
        presets: Presets = None,
        run_dir: RunDir = None,
    ) -> None:
        train(overrides, presets, env, None, run_dir, seed)

    run_app(app)
