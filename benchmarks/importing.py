"""Time `mhwa data import` beside bare decompression, and measure its memory.

    python benchmarks/importing.py DATASET SCRATCH [--rows 1000000]

The dataset's episodes are repeated into a DQN Replay checkpoint and into RL Unplugged shards.
Bare decompression is Python's gzip, and for shards OpenCV's PNG decoder too, in one process.
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
from isal import igzip

from lzero_mhwa import Dataset, Episode
from lzero_mhwa.importers.tfrecord import parse_example, read_records

sys.path.append(str(Path(__file__).parent.parent))
from tests.foreign_files import replay_rows, save_gzip, write_shard


def write_checkpoint(episodes: list[Episode], folder: Path, rows: int) -> Path:
    frames, *columns = replay_rows(episodes)
    for name, column in zip(("action", "reward", "terminal"), columns, strict=True):
        save_gzip(folder / f"$store$_{name}_ckpt.0.gz", np.resize(column, rows))
    save_gzip(folder / "add_count_ckpt.0.gz", np.array(rows - 1))
    path = folder / "$store$_observation_ckpt.0.gz"
    with igzip.open(path, "wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (rows, 84, 84)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, rows, len(frames)):
            file.write(frames[: rows - start].tobytes())
    return path


def unpack(path: Path) -> None:
    with gzip.open(path) as file:
        while file.read(2**20):
            pass


def unpack_shards(paths: list[Path]) -> None:
    for path in paths:
        for record in read_records(path):
            for image in parse_example(record)["observations"]:
                cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_GRAYSCALE)


def run_import(source: Path, out: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "lzero_mhwa", "data", "import", str(source), "--out", str(out)]
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children()]))
            except psutil.Error:
                continue
            time.sleep(0.1)
    seconds = time.perf_counter() - started
    return {"steps": Dataset.open(out).steps, "import_seconds": seconds, "peak_mb": peak / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Dataset.open, help="A Pong dataset.")
    parser.add_argument("scratch", type=Path, help="A new folder, which is deleted afterwards.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    episodes, scratch = [options.dataset.episode(index) for index in range(4)], options.scratch
    scratch.mkdir()
    try:
        frames = write_checkpoint(episodes, scratch / "replay" / "Pong", options.rows)
        shard = write_shard(scratch / "shard", episodes).read_bytes()
        steps = sum(map(len, episodes))
        shards = [scratch / "shards" / "Pong" / f"run_1-0000{n}-of-00004" for n in range(4)]
        shards[0].parent.mkdir(parents=True)
        for path in shards:
            path.write_bytes(shard * max(options.rows // 16 // steps, 1))
        for name, bare in (
            ("replay", lambda: unpack(frames)),
            ("shards", lambda: unpack_shards(shards)),
        ):
            started = time.perf_counter()
            bare()
            figures = {"format": name, "bare_seconds": time.perf_counter() - started}
            print(json.dumps(figures | run_import(scratch / name, scratch / f"{name}-out")))
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
