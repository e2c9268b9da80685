"""Time the window sampler, and watch its memory, as the token file grows. Linux only.

    python benchmarks/sampler.py [--folder DIR]

The largest file is 8 GB. Each is timed from the disk, then again from the page cache. Training's
wait is for a batch from the disk, when a sleep stands in for each update.
"""

import itertools
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.cli.common import new_app, print_table, run_app
from lzero_mhwa.data.prefetch import one_ahead
from lzero_mhwa.data.tokens import STEP_RECORD, StepFile
from lzero_mhwa.data.windows import Source, WindowSampler

BATCH, LENGTH, EPISODE_STEPS = 1024, 8, 1000
UPDATE_SECONDS = 0.018  # `mhwa-77m` on eight H100s, at 35% of their peak.
app = new_app()


def resident_megabytes() -> float:
    (kilobytes,) = re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def measure(path: Path, steps: int) -> list[str]:
    episode = np.zeros(EPISODE_STEPS, STEP_RECORD)
    episode["steps_left"] = np.arange(EPISODE_STEPS, 0, -1)
    with path.open("wb") as file:
        file.writelines(itertools.repeat(episode.tobytes(), steps // EPISODE_STEPS))
        file.flush()
        os.fsync(file.fileno())
    sampler, seeds = WindowSampler([Source(0, StepFile(path), steps)], LENGTH), itertools.count()
    job = {"sample": lambda: sampler.sample(BATCH, next(seeds))}

    def evict() -> None:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    from_disk = in_turn({"evict": evict, **job}, rounds=20)["sample"]
    with one_ahead(lambda seed: sampler.sample(BATCH, seed)) as batch:
        loop = {
            "wait": lambda: batch(next(seeds)),
            "update": lambda: time.sleep(UPDATE_SECONDS),
            "evict": evict,
        }
        wait = in_turn(loop, rounds=20)["wait"]
    with path.open("rb") as file:
        while file.read(2**20):
            pass
    cached = in_turn(job, rounds=100)["sample"]
    figures = 1000 * from_disk, 1000 * cached, 1000 * wait, resident_megabytes()
    return [f"{steps:,}", *(f"{figure:.2f}" for figure in figures)]


@app.command(help=__doc__)
def main(folder: Annotated[Path | None, typer.Option(help="Where to write.")] = None) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        rows = [measure(Path(scratch, str(power)), 10**power) for power in range(5, 9)]
    columns = [
        "Steps",
        "From disk (ms)",
        "Cached (ms)",
        "Training waits (ms)",
        "Resident memory (MB)",
    ]
    print_table(TextTable(f"A batch of {BATCH} windows of {LENGTH} steps", columns, rows))


if __name__ == "__main__":
    run_app(app)
