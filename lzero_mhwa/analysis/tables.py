"""Results as rows of text, which the terminal and the report both show."""

from typing import Any, NamedTuple


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def _number(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def score_table(results: dict[str, Any]) -> TextTable:
    protocol = results["protocol"]
    title = (
        f"Mean return over {protocol['episodes']} episodes "
        f"({protocol['planner']}, sticky actions {protocol['sticky_actions']:g})"
    )
    rows = [
        [
            game,
            _number(result["mean_return"]),
            " to ".join(map(_number, result["mean_return_interval"] or [None])),
            *(_number(result[f"{who}_return"]) for who in ("random", "dataset_mean", "human")),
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
    ]
    columns = ["Game", "PSNR (dB)", "RMSE on changed pixels", "The same for copy-last-frame"]
    return TextTable("Reconstruction error, in gray levels", columns, rows)
