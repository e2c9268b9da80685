"""What the commands share: options, output, and turning failures into one line."""

import errno
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.errors import MhwaError

Run = Annotated[Path, typer.Argument(help="A run folder.", metavar="RUN")]
RunDir = Annotated[
    Path | None, typer.Option(help="Where the run goes. [default: runs/GAME-PRESET-seedN]")
]
Presets = Annotated[
    list[str] | None,
    typer.Option("--preset", help="A preset or YAML file; repeat to stack. [default: quick]"),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(help="Settings: see `mhwa settings`.", metavar="[KEY=VALUE]..."),
]
Seed = Annotated[int | None, typer.Option(help="The random seed.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

_ADVICE: dict[int | None, str] = {
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "; make room, and rerun the command to go on"
    ),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS), "; change its permissions, or use another folder"
    ),
}


def new_app(help_text: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help_text,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run_app(app: typer.Typer) -> None:
    try:
        app()
    except (MhwaError, OSError) as error:
        advice = _ADVICE.get(getattr(error, "errno", None), "")
        sys.exit(f"error: {' '.join(str(error).splitlines())}{advice}")


def as_overrides(given: Mapping[str, object], overrides: Sequence[str] | None) -> list[str]:
    """Put the options that were given before the `key=value` arguments."""
    options = [f"{key}={value}" for key, value in given.items() if value is not None]
    return [*options, *(overrides or [])]


def print_table(table: TextTable) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    shown = Table(*table.columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in shown.columns[1:]:
        column.justify = "right"
    for row in table.rows:
        shown.add_row(*row)
    print(f"\n{table.title}")
    Console(markup=False, emoji=False, highlight=False).print(shown)


def print_facts(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        text = value
        if type(value) in (int, float):
            text = f"{round(value, 3):,}" if abs(value) >= 0.01 else f"{value:.2g}"
        print(f"{name:<27} {text}")
