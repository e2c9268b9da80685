"""The commands that train, and the same job in the form of LightZero's zoo scripts."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lzero_mhwa.analysis.tables import score_table
from lzero_mhwa.cli.common import (
    Overrides,
    Presets,
    Run,
    RunDir,
    Seed,
    as_overrides,
    new_app,
    print_table,
    run_app,
)
from lzero_mhwa.cli.report import show_comparison
from lzero_mhwa.errors import MhwaError

if TYPE_CHECKING:
    from lzero_mhwa.config import Config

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

    given = {"games": games, "data.paths": data, "seed": seed}
    _run_job(load_config(presets or [], overrides or [], given), run_dir)


def finetune(
    source: Run,
    overrides: Overrides = None,
    game: Annotated[
        str | None, typer.Option(help="The game. [default: the run's only one]")
    ] = None,
    data: Data = None,
    online: Annotated[
        bool, typer.Option("--online", help="Also play, and learn from that.")
    ] = False,
    presets: Annotated[
        list[str] | None, typer.Option("--preset", help="Settings to put on top of the run's.")
    ] = None,
    run_dir: RunDir = None,
    seed: Seed = None,
) -> None:
    """Go on from a finished run, on 5,000 steps of a new game or online. It is left as it is."""
    from lzero_mhwa.finetuning.recipe import finetune_config
    from lzero_mhwa.run import RunFolder

    settings = as_overrides({"seed": seed}, overrides)
    config = finetune_config(RunFolder(source), game, data or [], online, presets or [], settings)
    _run_job(config, run_dir)


def _run_job(config: "Config", run_dir: Path | None) -> None:
    started = time.monotonic()

    from lzero_mhwa.lightzero.configs import ding_configs
    from lzero_mhwa.preparation.inputs import resolve_inputs

    main_config, create_config = ding_configs(resolve_inputs(config), run_dir)

    from lzero_mhwa.lightzero.entry import train_mhwa
    from lzero_mhwa.run import RunFolder

    if results := train_mhwa([main_config, create_config]):
        print_table(score_table(results))
        minutes, seconds = divmod(round(time.monotonic() - started), 60)
        page = RunFolder(main_config.exp_name).report_file
        print(f"Done in {minutes} min {seconds} s. Report: {page}")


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
    from lzero_mhwa.settings import DEFAULT_PRESET, load_config, stands_alone

    configs, given = {}, {"games": games, "data.paths": data}
    for name in dict.fromkeys(names):
        if Path(name).stem in configs:
            raise MhwaError(f"two configs are named {Path(name).stem}; rename one")
        base = presets or ([] if stands_alone(name) else [DEFAULT_PRESET])
        configs[Path(name).stem] = load_config([*base, name], overrides or [], given)

    from lzero_mhwa.lightzero.sweep import run_sweep
    from lzero_mhwa.ranks import Ranks

    runs = run_sweep(configs, seeds or [0, 1, 2], out.expanduser(), equal_flops)
    finished = [run.path for run in runs if run.results_file.exists()]
    if finished and Ranks.launched().leads:
        show_comparison(finished, out / "comparison.html")


def zoo_main(stack: Callable[[list[str]], list[str]] = list) -> None:
    """Run a zoo script's command line. `stack` turns the chosen presets into the script's."""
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
        train(overrides, stack(presets or []), env, None, run_dir, seed)

    run_app(app)


def unizero_main(preset: str) -> None:
    """Chosen presets go on top of the script's own."""
    zoo_main(lambda chosen: [preset, *("unizero-smoke" if p == "smoke" else p for p in chosen)])
