"""`report.html`: one file that needs no other."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lzero_mhwa.analysis import charts, tables
from lzero_mhwa.files import write_bytes
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import config_to_yaml


def data_url(content: bytes | None, image_type: str = "svg+xml") -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}" if content else ""


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = Environment(
        loader=PackageLoader("lzero_mhwa.analysis"), autoescape=True, undefined=StrictUndefined
    )
    write_bytes(path, templates.get_template(template).render(values).encode(errors="replace"))


def write_report(run: RunFolder) -> None:
    config = run.config()
    results, points = run.read(run.results_file), run.read(run.curves_file)["points"]

    def picture(game: str, subject: str) -> str:
        path = run.picture(game, subject)
        return data_url(path.read_bytes(), "webp") if path.exists() else ""

    drifts = [
        {
            "game": game,
            "table": tables.drift_table(game, result["drift"]),
            "chart": data_url(charts.drift_chart(result["drift"])),
        }
        for game, result in results["games"].items()
        if result["drift"]
    ]
    write_page(
        run.report_file,
        "report.html",
        name=run.path.resolve().name,
        config=config,
        settings=config_to_yaml(config),
        results=results,
        data=run.read(run.data_file)["games"] if config.algorithm == "mhwa" else {},
        picture=picture,
        scores=tables.score_table(results),
        score_chart=data_url(charts.score_chart(results["games"])),
        curve_chart=data_url(charts.curve_chart(points)),
        expert_chart=data_url(charts.expert_chart(points)),
        routing_chart=data_url(charts.routing_chart([("", results["games"])])),
        online_chart=data_url(charts.online_chart(results["games"])),
        insights={
            game: [data_url(chart) for chart in charts.insight_charts(run.read(path)["insight"])]
            for game in results["games"]
            if (path := run.insight_file(game)).exists()
        },
        reconstruction=tables.tokenizer_table(results),
        drifts=drifts,
    )
