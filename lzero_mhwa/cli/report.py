"""`mhwa report`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from lzero_mhwa.analysis.tables import score_table
from lzero_mhwa.cli.common import AsJson, print_table
from lzero_mhwa.errors import MhwaError


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="Runs, folders of runs, or saved `mhwa eval --json`.", metavar="RUN..."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The comparison's page. [default: comparison.html]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare runs: median, IQM, profiles and routing. For one run, write its report.html again."""
    from lzero_mhwa.run import RunFolder

    run = RunFolder(paths[0])
    if len(paths) == 1 and run.config_file.exists() and not (out or as_json):
        from lzero_mhwa.analysis.report import write_report

        write_report(run)
        print_table(score_table(run.read(run.results_file)))
        print(f"Report: {run.report_file}")
    else:
        show_comparison(paths, out or (None if as_json else Path("comparison.html")), as_json)


def show_comparison(paths: Sequence[Path], page: Path | None, as_json: bool = False) -> None:
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise MhwaError(f"--out must end in .html, not {page.name!r}")

    from lzero_mhwa.analysis.comparison import compare, comparison_tables, write_comparison
    from lzero_mhwa.analysis.methods import load_results

    results = load_results(paths)
    comparison = compare(results)
    if page:
        write_comparison(comparison, results, page.expanduser())
    if as_json:
        print(json.dumps(comparison))
        return
    for section in comparison["protocols"]:
        for table in comparison_tables(section):
            print_table(table)
    print(f"Report: {page}")
