"""The commands that describe a preset: `info`, `settings` and `check`."""

from typing import Annotated

import typer

from lzero_mhwa.cli.common import AsJson, Overrides, Presets, print_facts
from lzero_mhwa.errors import MhwaError

_CPU_BATCH = 4


def info(overrides: Overrides = None, presets: Presets = None, as_json: AsJson = False) -> None:
    """Count a preset's parameters and training FLOPs on the real model."""
    from lzero_mhwa.settings import load_config

    config = load_config(presets or [], overrides or [])

    from lzero_mhwa.analysis.cost import count_cost

    print_facts({"preset": config.preset, **count_cost(config)}, as_json)


def settings(overrides: Overrides = None, presets: Presets = None) -> None:
    """List every setting, with its value in a preset and its meaning. The output is YAML."""
    from lzero_mhwa.settings import describe_settings, load_config

    print(describe_settings(load_config(presets or [], overrides or [])))


def check(
    overrides: Overrides = None,
    presets: Annotated[
        list[str] | None, typer.Option("--preset", help="What to check. [default: mhwa-77m]")
    ] = None,
    peak_tflops: Annotated[
        float | None, typer.Option(min=1e-3, help="The device's rated speed, for utilisation.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Timed updates.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Check this machine's GPU against its CPU, and measure training speed and memory."""
    from lzero_mhwa.settings import load_config

    presets, overrides = presets or ["mhwa-77m"], overrides or []
    config = load_config(presets, overrides)

    from lzero_mhwa.analysis.device_check import compare_with_cpu, measure_speed
    from lzero_mhwa.hardware import Hardware, tune_process

    tune_process()
    hardware = Hardware.select(config.device, config.precision)
    if hardware.device.type == "cpu" and config.train.batch_size > config.train.micro_batch_size:
        config = load_config(presets, overrides, {"train.batch_size": _CPU_BATCH})
    speed = measure_speed(config, hardware, rounds, peak_tflops)
    differences = compare_with_cpu(config, hardware)
    errors = {f"error_{name}": found for name, (found, _) in differences.items()}
    setting = {"device": str(hardware), "batch_size": config.train.batch_size}
    print_facts({**setting, "compile": config.compile, **speed, **errors}, as_json)
    for name, (found, tolerance) in differences.items():
        if not found <= tolerance:
            raise MhwaError(f"{name} is {found:.2g} from the CPU's, and {tolerance:g} is allowed")
