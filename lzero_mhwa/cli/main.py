"""The `mhwa` command's table of contents."""

from lzero_mhwa.cli import data, presets, trained
from lzero_mhwa.cli.common import new_app, run_app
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
app.command()(presets.info)
app.command()(presets.settings)
app.command()(presets.check)
app.add_typer(data.app, name="data")


def main() -> None:
    run_app(app)
