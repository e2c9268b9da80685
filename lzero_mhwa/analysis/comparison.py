"""Several runs side by side, with one section for each protocol."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lzero_mhwa.analysis import aggregates, charts, tables
from lzero_mhwa.analysis.aggregates import estimate
from lzero_mhwa.analysis.methods import Method, Result, group_into_methods
from lzero_mhwa.analysis.report import data_url, write_page
from lzero_mhwa.constants import CONFIGS
from lzero_mhwa.games import reference_for

_AGGREGATES = {
    "median": aggregates.median,
    "iqm": aggregates.interquartile_mean,
    "superhuman": aggregates.superhuman_games,
}
_PROFILE_POINTS = 81


def published(name: str) -> list[dict[str, str]]:
    with (CONFIGS / f"published-{name}.csv").open(encoding="utf-8", newline="") as table:
        return list(csv.DictReader(table))


def compare(results: Sequence[Result]) -> dict[str, Any]:
    """The comparison as plain values. Nothing is pooled across its `protocols`."""
    by_protocol: dict[str, list[Method]] = defaultdict(list)
    for method in group_into_methods(results):
        by_protocol[str(method.protocol)].append(method)
    sections = []
    for title, methods in by_protocol.items():
        scores = [runs for method in methods for runs in method.normalized().values()]
        extent = np.concatenate([[0.0, 1.0], *scores])
        thresholds = np.linspace(extent.min(), min(extent.max(), 8), _PROFILE_POINTS)
        sections.append(
            {
                "title": title,
                "protocol": methods[0].protocol.stored(),
                "thresholds": thresholds.tolist(),
                "methods": [_summarize(method, thresholds) for method in methods],
            }
        )
    return {"protocols": sections, "published": published("aggregates")}


def _summarize(method: Method, thresholds: aggregates.Scores) -> dict[str, Any]:
    normalized, drifts = method.normalized(), method.drift_ratios()
    entries = [(g, entry) for _, content in method.results for g, entry in content["games"].items()]
    games = {}
    for game in sorted(method.conditions):
        returns = method.mean_returns(game)
        games[game] = {
            "runs": len(returns),
            "mean_return": estimate(aggregates.mean, [returns])._asdict(),
            "human_normalized": reference_for(game).human_normalized(float(returns.mean())),
            "drift": estimate(aggregates.mean, [drifts[game]])._asdict()
            if game in drifts
            else None,
            "wrong_rom": any(tables.on_wrong_rom(g, entry) for g, entry in entries if g == game),
        }
    statistics = {**_AGGREGATES, "profile": aggregates.profile(thresholds)}
    return {
        "label": method.label,
        "sources": [result.name for result in method.results],
        "games": games,
        "normalized_games": len(normalized),
        **{
            name: estimate(statistic, [*normalized.values()])._asdict() if normalized else None
            for name, statistic in statistics.items()
        },
        "drift": estimate(aggregates.mean, [*drifts.values()])._asdict() if drifts else None,
    }


def comparison_tables(section: dict[str, Any]) -> list[tables.TextTable]:
    jowa = {row["game"]: float(row["mean_return"]) for row in published("jowa-150m")}
    return [tables.aggregate_table(section), tables.per_game_table(section, jowa)]


def write_comparison(comparison: dict[str, Any], results: Sequence[Result], path: Path) -> None:
    sections = [
        {
            **section,
            "tables": comparison_tables(section),
            "chart": data_url(charts.profile_chart(section)),
        }
        for section in comparison["protocols"]
    ]
    write_page(
        path,
        "comparison.html",
        name=f"{len(results)} results",
        sections=sections,
        routing_chart=data_url(
            charts.routing_chart([(r.name, r.content["games"]) for r in results])
        ),
        published=tables.published_table(comparison["published"]),
    )
