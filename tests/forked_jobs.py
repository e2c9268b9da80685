"""Runs one job many times, in forks of a process that has paid for the imports once.

    python -m tests.forked_jobs kill|fill FOLDER

Each attempt is stopped at another of the job's writes. It prints what it saw, as JSON.
"""

import json
import os
import random
import resource
import signal
import sys
import threading
from pathlib import Path

import matplotlib.backends.backend_svg  # noqa: F401
import torch._dynamo  # noqa: F401

import lzero_mhwa.lightzero.entry
import lzero_mhwa.lightzero.policy  # noqa: F401
from lzero_mhwa.cli.main import main
from lzero_mhwa.envs import recording

JOB = [
    *("train", "--preset=smoke", "data.steps=100", "env.max_episode_steps=20", "train.updates=10"),
    *("train.log_every=1", "train.checkpoint_seconds=0", "eval.drift_windows=2", "device=cpu"),
]
FINISHED = ("data/*/episodes/*.h5", "*.safetensors", "tokens/*.steps", "evaluation/*.json")


def attempt(folder, on_write):
    """Return the exit status and standard error. `on_write` sees each path opened for writing."""
    errors, sink = os.pipe()
    if not (child := os.fork()):
        os.dup2(sink, 1), os.dup2(sink, 2)

        def hook(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes and Path(str(arguments[0])).absolute().is_relative_to(folder):
                name = str(Path(arguments[0]).absolute().relative_to(folder))
                on_write(name.partition(".out.tfevents")[0])

        sys.addaudithook(hook)
        sys.argv = ["mhwa", *JOB, "--run-dir", str(folder)]
        main()
    os.close(sink)
    with os.fdopen(errors) as stream:
        output = stream.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), output


def kill_soon(generator):
    threading.Timer(generator.uniform(0, 0.01), os.kill, (os.getpid(), signal.SIGKILL)).start()


def fill_disk(generator):
    """Writes then fail part of the way, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (generator.randrange(1, 100), resource.RLIM_INFINITY))


def run(stop, root):
    recording.core_count = lambda: 1  # Starting workers would take most of the time.
    _, output = attempt(root / "whole", lambda name: print(f"\nwrites {name}", flush=True))
    order = [line[7:] for line in output.splitlines() if line.startswith("writes ")]
    order, folder = list(dict.fromkeys(order)), root / "stopped"
    # Every kind of file once, and others at random.
    kinds = {"".join(filter(str.isalpha, name)): name for name in reversed(order)}.values()
    others = [name for name in order if name not in kinds]
    moments = [*kinds, *random.Random(0).sample(others, max(22 - len(kinds), 0))]
    seen, stamps = [], {}
    for number, moment in enumerate(sorted(moments, key=order.index)):
        due, generator = order[order.index(moment) :], random.Random(number)
        status, output = attempt(
            folder, lambda name, due=due, chance=generator: name in due and stop(chance)
        )
        found = {p: p.stat().st_mtime_ns for pattern in FINISHED for p in folder.glob(pattern)}
        lost = [str(path) for path in stamps if found.get(path) != stamps[path]]
        seen.append({"moment": moment, "status": status, "output": output, "lost": lost})
        stamps = found
    print(json.dumps({"stops": seen, "last": attempt(folder, lambda _: None)}))


if __name__ == "__main__":
    run({"kill": kill_soon, "fill": fill_disk}[sys.argv[1]], Path(sys.argv[2]))
