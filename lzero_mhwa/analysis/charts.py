"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lzero_mhwa.analysis.aggregates import principal_components

_AGENT, _OTHER, _FLOOR = "#1f6fb2", "#8a8f98", "#d08a1d"
_CURVES = {
    "total": "Total loss",
    "token": "Next token",
    "latent": "Next latent",
    "policy": "Policy",
    "value": "Value",
    "skip_step": "Skip step (Manager)",
    "reward": "Reward",
    "td": "Critic: C51",
    "cql": "Critic: CQL",
    "q_value": "Q of the data's actions",
    "balance": "Expert balance",
}

Points = Mapping[str, Sequence[float]]


def _panels(count: int, height: float, per_row: int = 4) -> tuple[Figure, list[Axes]]:
    columns = min(count, per_row)
    rows = -(-count // columns)
    figure = Figure((min(10, 5 * columns), height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, panels


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    # The browser draws the text, and has fonts for names that matplotlib's would lack.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def score_chart(games: Mapping[str, Any]) -> bytes:
    figure, panels = _panels(len(games), 2.4)
    for panel, (game, result) in zip(panels, games.items(), strict=True):
        keys = {"Random": "random", "Human": "human", "Dataset": "dataset_mean", "Agent": "mean"}
        bars = {label: result[f"{key}_return"] for label, key in keys.items()}
        if result.get("dataset_rewards_clipped"):  # Those returns are on another scale.
            del bars["Dataset"]
        bars = {label: value for label, value in bars.items() if value is not None}
        panel.bar(list(bars), list(bars.values()), color=[_OTHER] * (len(bars) - 1) + [_AGENT])
        agent, returns = len(bars) - 1, result["returns"]
        panel.plot(agent + np.linspace(-0.3, 0.3, len(returns)), returns, ".", color=_FLOOR, ms=5)
        if result["mean_return_interval"]:
            panel.plot([agent] * 2, result["mean_return_interval"], "k-_", ms=12)
        panel.axhline(0, color="black", linewidth=0.6)
        panel.set_title(game, fontsize=10)
    return _svg(figure)


def curve_chart(points: Points) -> bytes:
    names = [name for name in _CURVES if name in points]
    figure, panels = _panels(len(names), 2.0)
    for panel, name in zip(panels, names, strict=True):
        marker = "." if len(points["update"]) < 20 else ""
        panel.plot(points["update"], points[name], color=_AGENT, linewidth=1, marker=marker)
        panel.set_title(_CURVES[name], fontsize=10)
    figure.supxlabel("update", fontsize=9)
    return _svg(figure)


def expert_chart(points: Points) -> bytes | None:
    layers: dict[str, list[Sequence[float]]] = {}
    for name, values in points.items():
        if name.startswith("expert_load/"):
            layers.setdefault(name.partition("/")[2].partition(".")[0], []).append(values)
    if not layers:
        return None
    figure, panels = _panels(len(layers), 2.0)
    for panel, (layer, shares) in zip(panels, layers.items(), strict=True):
        # From update 0, so that a run with a single point still has an area.
        panel.stackplot([0, *points["update"]], [[s[0], *s] for s in shares], alpha=0.8)
        panel.margins(0)
        panel.set_title(f"Worker layer {int(layer) + 1}", fontsize=10)
    figure.supxlabel("update", fontsize=9)
    return _svg(figure)


def drift_chart(drift: Mapping[str, Any]) -> bytes:
    figure, panels = _panels(2, 2.4)
    lines = {
        "model": ("Model", _AGENT),
        "copy_last_frame": ("Copy last frame", _OTHER),
        "tokenizer": ("Tokenizer's floor", _FLOOR),
    }
    steps = range(1, len(drift["model_mse"]) + 1)
    for panel, metric in zip(panels, ("mse", "ssim"), strict=True):
        for name, (label, color) in lines.items():
            panel.plot(steps, drift[f"{name}_{metric}"], "o-", color=color, label=label)
        panel.set_xticks(steps)
        panel.set_xlabel("imagined step", fontsize=9)
        panel.set_title(metric.upper(), fontsize=10)
    panels[0].set_ylim(bottom=0)
    figure.legend(handles=panels[0].lines, loc="outside right center", frameon=False, fontsize=9)
    return _svg(figure)


def online_chart(games: Mapping[str, Any]) -> bytes | None:
    histories = {game: result["online"] for game, result in games.items() if "online" in result}
    if not histories:
        return None
    figure, panels = _panels(len(histories), 2.6)
    for panel, (game, history) in zip(panels, histories.items(), strict=True):
        steps, checks = np.cumsum(history["episode_steps"]), history["checks"]
        # Runs of episodes are averaged, so that thousands of them stay a small picture.
        runs = np.array_split(
            np.column_stack([steps, history["episode_returns"]]), min(len(steps), 200)
        )
        panel.plot(*np.array([run.mean(0) for run in runs]).T, ".", color=_OTHER, label="Collected")
        means = [np.mean(check["returns"]) for check in checks]
        panel.plot([check["steps"] for check in checks], means, "o-", color=_AGENT, label="Checks")
        panel.set_title(f"{game}: return", fontsize=10)
    figure.supxlabel("steps played", fontsize=9)
    panels[0].legend(frameon=False, fontsize=8)
    return _svg(figure)


def insight_charts(insight: Mapping[str, Any]) -> list[bytes]:
    """The attention maps; and the prior above the searched policy."""
    maps, panels = _panels(len(insight["attention"]), 3.0)
    for panel, (name, weights) in zip(panels, insight["attention"].items(), strict=True):
        panel.imshow(np.sqrt(weights), cmap="Blues", vmin=0, vmax=1)
        panel.set_title(name, fontsize=10)
        panel.locator_params(integer=True)
    policies, panels = _panels(2, 1.6, per_row=1)
    policies.set_figwidth(10)
    for panel, key, name in zip(panels, ("priors", "visits"), ("Prior", "Searched"), strict=True):
        panel.imshow(
            np.transpose(insight[key]), "Blues", aspect="auto", vmin=0, vmax=1, interpolation="none"
        )
        panel.set_ylabel(f"{name}: action", fontsize=9)
        panel.locator_params(integer=True)
    policies.supxlabel("step", fontsize=9)
    return [_svg(maps), _svg(policies)]


def profile_chart(section: Mapping[str, Any]) -> bytes | None:
    methods = [method for method in section["methods"] if method["profile"]]
    if not methods:
        return None
    figure, (panel,) = _panels(1, 3.2)
    figure.set_figwidth(9)
    lines = []
    for method in methods:
        lines += panel.plot(section["thresholds"], method["profile"]["value"])
        if bounds := method["profile"]["interval"]:
            panel.fill_between(
                section["thresholds"], *bounds, color=lines[-1].get_color(), alpha=0.12
            )
    panel.set(xlabel="human-normalised score", ylabel="share of runs above it", ylim=(0, 1.02))
    labels = [_plain(method["label"]) for method in methods]
    figure.legend(lines, labels, loc="outside right upper", frameon=False, fontsize=8)
    return _svg(figure)


def routing_chart(runs: Sequence[tuple[str, Mapping[str, Any]]]) -> bytes | None:
    """A panel for each named run that has the expert shares of two games or more."""
    shares = [
        (
            name,
            {game: r["expert_shares"][-1] for game, r in games.items() if r.get("expert_shares")},
        )
        for name, games in runs
    ]
    shares = [(name, games) for name, games in shares if len(games) > 1]
    if not shares:
        return None
    figure, panels = _panels(len(shares), 2.8, per_row=3)
    for panel, (name, games) in zip(panels, shares, strict=True):
        points, explained = principal_components(list(games.values()))
        panel.plot(*points.T, "o", color=_AGENT)
        for game, point in zip(games, points, strict=True):
            panel.annotate(game, point, (0, 5), textcoords="offset points", ha="center", fontsize=8)
        panel.margins(0.2)
        panel.set_xlabel(f"PC 1 ({explained[0]:.0%})", fontsize=9)
        panel.set_ylabel(f"PC 2 ({explained[1]:.0%})", fontsize=9)
        panel.set_title(_plain(name), fontsize=10)
    return _svg(figure)


def _plain(text: str) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")
