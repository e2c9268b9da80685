"""`mhwa train`, and the same job in the form of LightZero's zoo scripts."""

import time
from pathlib import Path
from typing import Annotated

import typer

from lzero_mhwa.analysis.tables import score_table
from lzero_mhwa.cli.common import Overrides, Presets, RunDir, Seed, new_app, print_table, run_app

Games = Annotated[
    list[str] | None, typer.Option("--game", help="A game; repeat for more. [default: Boxing]")
]
Data = Annotated[
    list[Path] | None,
    typer.Option(help="A dataset, or a folder of them; repeat for more. [default: record one]"),
]


def train(
    overrides: Overrides = None,
    presets: Presets = None,
    games: Games = None,
    data: Data = None,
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


def sweep(
    names: Annotated[
        list[str],
        typer.Option("--config", help="An ablation, preset or YAML file; repeat for more."),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the runs and their report.")],
    overrides: Overrides = None,
    presets: Presets = None,
    games: Games = None,
    data: Data = None,
    seeds: Annotated[
        list[int] | None,
        typer.Option("--seed", min=0, help="A seed; repeat for more. [default: 0, 1 and 2]"),
    ] = None,
    equal_flops: Annotated[
        bool, typer.Option("--equal-flops", help="Give every config the first one's FLOPs.")
    ] = False,
) -> None:
    """Train each config, on top of the presets, with each seed. Run it again to resume."""
    from lzero_mhwa.settings import DEFAULT_PRESET, load_config

    base, given = presets or [DEFAULT_PRESET], {"games": games, "data.paths": data}
    configs = {Path(n).stem: load_config([*base, n], overrides or [], given) for n in names}

    from lzero_mhwa.lightzero.sweep import run_sweep

    runs = run_sweep(configs, seeds or [0, 1, 2], out.expanduser(), equal_flops)
    print(runs)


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
