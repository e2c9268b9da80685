"""Fit a tokenizer to a dataset, and measure its speed and what it keeps of held-out frames.

python benchmarks/tokenizer_fit.py DATASET [--preset P] [tokenizer.KEY=VALUE ...]
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.cli.common import Overrides, Presets, new_app, print_facts, run_app
from lzero_mhwa.data.clips import sample_clips
from lzero_mhwa.hardware import tune_process
from lzero_mhwa.preparation.datasets import prepare_datasets
from lzero_mhwa.preparation.inputs import resolve_inputs
from lzero_mhwa.preparation.tokens import prepare_tokenizer
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import load_config
from lzero_mhwa.tokenizer.quality import reconstruction_quality

app = new_app()


@app.command(help=__doc__)
def main(dataset: Path, overrides: Overrides = None, presets: Presets = None) -> None:
    tune_process()
    config = resolve_inputs(load_config(presets or [], overrides or [], {"data.paths": [dataset]}))
    with tempfile.TemporaryDirectory() as scratch:
        run, started = RunFolder(scratch), time.perf_counter()
        datasets = prepare_datasets(config, run)
        tokenizer = prepare_tokenizer(config, run, datasets)
        fit_seconds = time.perf_counter() - started
    (data,) = datasets[config.games[0]]
    clips = sample_clips(data, [len(data) - 1], 1000, seed=0)
    frames = np.concatenate(clips)
    seconds = in_turn({"encode": lambda: tokenizer.encode(frames)}, rounds=1)["encode"]
    speed = {"fit_seconds": fit_seconds, "frames_per_second": len(frames) / seconds}
    print_facts({**speed, **reconstruction_quality(tokenizer, clips)}, as_json=False)


if __name__ == "__main__":
    run_app(app)
