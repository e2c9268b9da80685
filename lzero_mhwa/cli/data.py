"""`mhwa data`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lzero_mhwa.cli.common import AsJson, Overrides, Seed, as_overrides, new_app, print_facts

if TYPE_CHECKING:
    from lzero_mhwa.data.episodes import Dataset

app = new_app("Record, import and inspect datasets.")
Folder = Annotated[Path, typer.Argument(help="A dataset, or a folder of them.", metavar="DIR")]


@app.command()
def collect(
    game: Annotated[str, typer.Option(help="The game to play.")],
    out: Annotated[Path, typer.Option(help="The dataset's folder.")],
    overrides: Overrides = None,
    steps: Annotated[
        str | None,
        typer.Option(
            help="Play whole episodes up to this many steps. [default: 120000]", metavar="N"
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            help="scripted, random, a run or a LightZero checkpoint. [default: a script if any]"
        ),
    ] = None,
    seed: Seed = None,
) -> None:
    """Record a dataset in the emulator. Run it again to resume, or with more steps to extend."""
    from lzero_mhwa.settings import load_config

    named = (policy or "auto").lower() in ("auto", "scripted", "random")
    teacher = None if named or not policy else Path(policy).expanduser()
    if teacher and not teacher.exists() and teacher.name == policy and not teacher.suffix:
        teacher = None  # A misspelt name.
    given = {"data.steps": steps, "data.policy": None if teacher else policy, "seed": seed}
    config = load_config([], as_overrides(given, overrides), {"games": [game]})
    if teacher:
        from lzero_mhwa.lightzero.agents import load_agent
        from lzero_mhwa.lightzero.teaching import record_agent

        playing = [o for o in overrides or [] if o.lower().startswith(("eval.", "plan.", "device"))]
        record_agent(load_agent(teacher, playing), out.expanduser(), config)
    else:
        from lzero_mhwa.envs.recording import record_dataset

        data, name = config.data, config.games[0]
        record_dataset(out.expanduser(), name, data.steps, data.policy, config.env, config.seed)
    info(out)


@app.command("import")
def import_(
    source: Annotated[Path, typer.Argument(help="A file, a game's folder or a whole tree.")],
    out: Annotated[Path, typer.Option(help="The dataset's folder; several games go to OUT/GAME.")],
    game: Annotated[
        str | None, typer.Option(help="Names the game where the files do not, or picks one.")
    ] = None,
    paper_sample: Annotated[
        bool, typer.Option("--paper-sample", help="Short for --runs 2 --steps 1e7.")
    ] = False,
    runs: Annotated[int | None, typer.Option(min=1, help="Draw this many of DQN's runs.")] = None,
    steps: Annotated[
        float | None,
        typer.Option(min=1, max=1e12, help="Draw episodes up to this many steps.", metavar="N"),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of those draws.")] = 0,
    reward_shift: Annotated[
        int | None,
        typer.Option(
            min=0, max=1, help="Steps to move rewards later. [default: 1 for RL Unplugged]"
        ),
    ] = None,
    action_ids: Annotated[
        str | None, typer.Option(help="ale (ids among the 18) or minimal (indices of the game's).")
    ] = None,
    rom: Annotated[
        str | None,
        typer.Option(help="What the data was recorded on: old (DQN Replay's) or current."),
    ] = None,
) -> None:
    """Import RL Unplugged, TFDS, DQN Replay, d4rl-atari, Minari, JOWA or .npz. It resumes."""
    from lzero_mhwa.importers.importing import import_data

    if paper_sample:
        runs, steps = runs or 2, steps or 1e7
    options = {"reward_shift": reward_shift, "action_ids": action_ids, "rom": rom, "seed": seed}
    datasets = import_data(source, out, game, runs=runs, steps=steps and int(steps), **options)
    _print_datasets(datasets, as_json=False)


@app.command()
def tokenize(
    folder: Folder,
    tokenizer: Annotated[
        Path, typer.Option(help="A run's tokenizer.safetensors, or JOWA's tokenizer.pt.")
    ],
    delete_frames: Annotated[
        bool,
        typer.Option("--delete-frames", help="Then delete all frames but the last four episodes'."),
    ] = False,
) -> None:
    """Store tokens in a dataset's folder. Training then needs no frames."""
    from lzero_mhwa.config import DataConfig
    from lzero_mhwa.data.episodes import Dataset
    from lzero_mhwa.hardware import Hardware
    from lzero_mhwa.preparation.tokens import store_tokens
    from lzero_mhwa.tokenizer.storage import load_tokenizer

    datasets = Dataset.open_all(folder)
    encoder = load_tokenizer(tokenizer.expanduser()).to(Hardware.select().device)
    for dataset in datasets:
        store_tokens(dataset, encoder)
        if delete_frames:
            dataset.delete_frames(keep_last=DataConfig().held_out_episodes)


@app.command()
def info(folder: Folder, as_json: AsJson = False) -> None:
    """Show a dataset's game, size and mean return."""
    from lzero_mhwa.data.episodes import Dataset

    _print_datasets(Dataset.open_all(folder), as_json)


def _print_datasets(datasets: Sequence["Dataset"], as_json: bool) -> None:
    described = {dataset.path.name: _facts(dataset) for dataset in datasets}
    if as_json and len(datasets) > 1:
        print_facts({"datasets": described}, as_json)
        return
    for number, (dataset, facts) in enumerate(zip(datasets, described.values(), strict=True)):
        if facts["returns_clipped"] and not as_json:
            facts["returns_clipped"] = "yes: these returns count rewards, and are not game scores"
        print(end="\n" * (number > 0))
        print_facts(facts if as_json else {"folder": dataset.path, **facts}, as_json)


def _facts(dataset: "Dataset") -> dict[str, Any]:
    returns = dataset.whole_returns
    return {
        "game": dataset.game,
        "episodes": len(dataset),
        "steps": dataset.steps,
        "mean_return": sum(returns) / len(returns),
        "min_return": min(returns),
        "max_return": max(returns),
        "returns_clipped": dataset.rewards_clipped,
        "time_outs": sum(not summary.terminated for summary in dataset.summaries),
        "source": dataset.source,
    }
