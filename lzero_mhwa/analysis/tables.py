"""Results as rows of text, which the terminal and the report both show."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lzero_mhwa.games import reference_for
from lzero_mhwa.protocol import Protocol

_OTHER_ROM = " (not the data's ROM)"


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def _number(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def on_wrong_rom(game: str, result: Mapping[str, Any]) -> bool:
    """Whether the game was played on a ROM that differs in more than name from its data's."""
    recorded_on, known = result.get("dataset_rom_md5"), reference_for(game)
    harmless = recorded_on == known.old_rom_md5 and not known.old_rom_differs
    return recorded_on not in (None, result.get("rom_md5")) and not harmless


def score_table(results: dict[str, Any]) -> TextTable:
    protocol = results["protocol"]
    title = (
        f"Mean return over {protocol['episodes']} episodes "
        f"({protocol['planner']}; {Protocol.read(protocol)})"
    )
    digits = 2 if "VisualMatch" in results["games"] else 1  # Its score is a rate of success.
    rows = [
        [
            game + _OTHER_ROM * on_wrong_rom(game, result),
            _number(result["mean_return"], digits),
            " to ".join(_number(x, digits) for x in result["mean_return_interval"] or [None]),
            _number(result["random_return"]),
            _number(result["dataset_mean_return"])
            + " (clipped)" * result.get("dataset_rewards_clipped", False),
            _number(result["human_return"]),
            _number(result["human_normalized"], 2),
        ]
        for game, result in results["games"].items()
    ]
    columns = ["Game", "Agent", "95% interval", "Random", "Dataset", "Human", "Normalized"]
    return TextTable(title, columns, rows)


def drift_table(game: str, drift: dict[str, Any]) -> TextTable:
    episodes = "held-out" if drift["held_out"] else "training"
    names = ("model", "copy_last_frame", "tokenizer")
    rows = [
        [
            str(step + 1),
            *(_number(drift[f"{name}_mse"][step]) for name in names),
            *(_number(drift[f"{name}_ssim"][step], 3) for name in names),
        ]
        for step in range(len(drift["model_mse"]))
    ]
    sides = ("model", "copy", "tokenizer")
    columns = ["Step", *(f"{metric} {side}" for metric in ("MSE", "SSIM") for side in sides)]
    title = f"{game}: open-loop error on {drift['windows']} windows of {episodes} episodes"
    return TextTable(title, columns, rows)


def tokenizer_table(results: dict[str, Any]) -> TextTable:
    keys = ("psnr", "changed_pixel_rmse", "copy_last_frame_changed_pixel_rmse")
    rows = [
        [game, *(_number(result["tokenizer"][key]) for key in keys)]
        for game, result in results["games"].items()
        if result["tokenizer"]
    ]
    columns = ["Game", "PSNR (dB)", "RMSE on changed pixels", "The same for copy-last-frame"]
    return TextTable("Reconstruction error, in gray levels", columns, rows)


def _estimate(estimate: Mapping[str, Any] | None, digits: int) -> str:
    if estimate is None:
        return "-"
    bounds = ", ".join(_number(bound, digits) for bound in estimate["interval"] or ())
    return _number(estimate["value"], digits) + (f" [{bounds}]" if bounds else "")


def aggregate_table(section: Mapping[str, Any]) -> TextTable:
    rows = [
        [
            method["label"],
            str(method["normalized_games"]),
            str(min(game["runs"] for game in method["games"].values())),
            *(_estimate(method[name], 3) for name in ("median", "iqm")),
            _number(method["superhuman"] and method["superhuman"]["value"]),
            _estimate(method["drift"], 2),
        ]
        for method in section["methods"]
    ]
    columns = ["Method", "Games", "Runs", "Median", "IQM", "Superhuman", "Drift / copy"]
    return TextTable(f"Human-normalised scores ({section['title']})", columns, rows)


def per_game_table(section: Mapping[str, Any], jowa: Mapping[str, float]) -> TextTable:
    methods = section["methods"]
    games = sorted({game for method in methods for game in method["games"]})
    cited = not jowa.keys().isdisjoint(games)

    def cell(result: Mapping[str, Any] | None) -> str:
        return (
            _estimate(result["mean_return"], 1) + _OTHER_ROM * result["wrong_rom"]
            if result
            else "-"
        )

    rows = [
        [
            game,
            *(cell(method["games"].get(game)) for method in methods),
            *[_number(jowa.get(game))] * cited,
        ]
        for game in games
    ]
    columns = [
        "Game",
        *(m["label"] for m in methods),
        *["JOWA-150M (published, its protocol)"] * cited,
    ]
    return TextTable("Mean return over runs", columns, rows)


def published_table(rows: Sequence[Mapping[str, str]]) -> TextTable:
    columns = ["Method", "Median", "IQM", "95% interval", "Source"]
    return TextTable(
        "As published, on the paper's 14 games", columns, [[*row.values()] for row in rows]
    )
