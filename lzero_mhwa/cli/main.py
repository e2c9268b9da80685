"""The `mhwa` command's table of contents, and the commands that describe presets."""

from lzero_mhwa.cli import data, trained
from lzero_mhwa.cli.common import AsJson, Overrides, Presets, new_app, print_facts, run_app
from lzero_mhwa.cli.report import report
from lzero_mhwa.cli.train import finetune, sweep, train

app = new_app("MHWA: train a world-action model offline on Atari, and play or plan with it.")
app.command()(train)
app.command()(finetune)
app.command()(sweep)
app.command("eval")(trained.evaluate)
app.command()(trained.drift)
app.command()(trained.dream)
app.command()(report)
app.add_typer(data.app, name="data")


@app.command()
def info(overrides: Overrides = None, presets: Presets = None, as_json: AsJson = False) -> None:
    """Count a preset's parameters and training FLOPs on the real model."""
    from lzero_mhwa.settings import load_config

    config = load_config(presets or [], overrides or [])

    from lzero_mhwa.analysis.cost import count_cost

    print_facts({"preset": config.preset, **count_cost(config)}, as_json)


@app.command()
def settings(overrides: Overrides = None, presets: Presets = None) -> None:
    """List every setting, with its value in a preset and its meaning. The output is YAML."""
    from lzero_mhwa.settings import describe_settings, load_config

    print(describe_settings(load_config(presets or [], overrides or [])))


def main() -> None:
    run_app(app)
