"""`mhwa data`."""

from pathlib import Path
from typing import Annotated

import typer

from lzero_mhwa.cli.common import AsJson, Overrides, Seed, as_overrides, new_app, print_facts

app = new_app("Record and inspect datasets.")


@app.command()
def collect(
    game: Annotated[str, typer.Option(help="The game to play.")],
    out: Annotated[Path, typer.Option(help="The dataset's folder.")],
    overrides: Overrides = None,
    steps: Annotated[
        str | None,
        typer.Option(
            help="Play whole episodes up to this many steps. [default: 120000]", metavar="N"
        ),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="scripted or random. [default: scripted where there is one]")
    ] = None,
    seed: Seed = None,
) -> None:
    """Record a dataset in the emulator. Run it again to resume, or with more steps to extend."""
    from lzero_mhwa.settings import load_config

    given = {"data.steps": steps, "data.policy": policy, "seed": seed}
    config = load_config([], as_overrides(given, overrides), {"games": [game]})

    from lzero_mhwa.envs.recording import record_dataset

    data = config.data
    record_dataset(
        out.expanduser(), config.games[0], data.steps, data.policy, config.env, config.seed
    )
    info(out)


@app.command()
def info(
    folder: Annotated[Path, typer.Argument(help="A dataset folder.", metavar="DIR")],
    as_json: AsJson = False,
) -> None:
    """Show a dataset's game, size and mean return."""
    from lzero_mhwa.data.episodes import Dataset

    dataset = Dataset.open(folder)
    facts = {
        "game": dataset.game,
        "episodes": len(dataset),
        "steps": dataset.steps,
        "mean_return": sum(dataset.returns) / len(dataset),
        "min_return": min(dataset.returns),
        "max_return": max(dataset.returns),
        "time_outs": sum(not summary.terminated for summary in dataset.summaries),
        "source": dataset.source,
    }
    print_facts(facts, as_json)
