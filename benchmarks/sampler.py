"""Time the window sampler, and watch its memory, as the token file grows. Linux only.

    python benchmarks/sampler.py [--folder DIR]

The largest file is 8 GB. It is freshly written, so it is in the page cache if memory allows.
"""

import itertools
import os
import re
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from timing import in_turn

from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.cli.common import new_app, print_table, run_app
from lzero_mhwa.data.tokens import STEP_RECORD, map_records
from lzero_mhwa.data.windows import Source, WindowSampler

BATCH, LENGTH, EPISODE_STEPS = 1024, 8, 1000
app = new_app()


def private_megabytes() -> float:
    """Memory that the system cannot take back, unlike the cached pages of a mapped file."""
    (kilobytes,) = re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def measure(path: Path, steps: int) -> list[str]:
    episode = np.zeros(EPISODE_STEPS, STEP_RECORD)
    episode["steps_left"] = np.arange(EPISODE_STEPS, 0, -1)
    with path.open("wb") as file:
        file.writelines(itertools.repeat(episode.tobytes(), steps // EPISODE_STEPS))
        file.flush()
        os.fsync(file.fileno())
    sampler, seeds = WindowSampler([Source(0, map_records(path))], LENGTH), itertools.count()
    job = {"sample": lambda: sampler.sample(BATCH, next(seeds))}
    first, later = (in_turn(job, 20, warm_up)["sample"] for warm_up in (0, 500))
    figures = 1000 * first, 1000 * later, private_megabytes()
    return [f"{steps:,}", *(f"{figure:.2f}" for figure in figures)]


@app.command(help=__doc__)
def main(folder: Annotated[Path | None, typer.Option(help="Where to write.")] = None) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        rows = [measure(Path(scratch, str(power)), 10**power) for power in range(5, 9)]
    columns = ["Steps", "First batches (ms)", "After 500 (ms)", "Private memory (MB)"]
    print_table(TextTable(f"A batch of {BATCH} windows of {LENGTH} steps", columns, rows))


if __name__ == "__main__":
    run_app(app)
