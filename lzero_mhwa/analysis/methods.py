"""Sorting results into methods: those that are repeats of one experiment, and may be pooled."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_mhwa.analysis import aggregates
from lzero_mhwa.analysis.scores import describe_training
from lzero_mhwa.errors import MhwaError, first_line
from lzero_mhwa.games import reference_for
from lzero_mhwa.progress import note
from lzero_mhwa.protocol import Protocol
from lzero_mhwa.run import RunFolder

_MAX_RESULT_BYTES = 2**26


class Result(NamedTuple):
    name: str
    content: dict[str, Any]


def load_results(paths: Sequence[Path]) -> list[Result]:
    """Read run folders, folders of them, and files that hold the output of `mhwa eval --json`."""
    found = dict.fromkeys(inner.resolve() for path in paths for inner in _expand(path.expanduser()))
    return [
        Result(path.name, _read_file(path) if path.is_file() else _read_run(path)) for path in found
    ]


def _expand(path: Path) -> list[Path]:
    inner = [] if RunFolder(path).config_file.exists() else sorted(path.glob("*/config.yaml"))
    finished = [config.parent for config in inner if RunFolder(config.parent).results_file.exists()]
    if finished and len(finished) < len(inner):
        note(f"Skipped: {len(inner) - len(finished)} unfinished in {path}")
    return finished or [config.parent for config in inner] or [path]


def _read_run(path: Path) -> dict[str, Any]:
    run = RunFolder(path)
    # Results of release 0.1 do not describe their training.
    return {"training": describe_training(run.config()), **run.read(run.results_file)}


def _read_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_RESULT_BYTES:
        raise MhwaError(f"{path} is larger than the 64 MB limit for results")
    try:
        content = json.loads(path.read_bytes())
        Protocol.read(content["protocol"])
        for game in content["games"].values():
            np.mean(game["returns"])
        unknown = {"seed": content["seed"], "games": [], "settings": {"file": path.name}}
        return {"preset": content["preset"], "training": unknown, **content}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MhwaError(
            f"{path} is not the output of `mhwa eval --json`: {first_line(error)}"
        ) from error


@dataclass
class Method:
    """`facts` hold for all its results, and `conditions` for all its results of a game."""

    protocol: Protocol
    facts: dict[str, Any]
    label: str = ""
    results: list[Result] = field(default_factory=list)
    conditions: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)

    def _by_seed(self, game: str) -> Iterator[list[dict[str, Any]]]:
        """Evaluations of one trained model are one run, however many there are."""
        runs = defaultdict(list)
        for _, content in self.results:
            if game in content["games"]:
                runs[content["training"]["seed"]].append(content["games"][game])
        return iter(runs.values())

    def mean_returns(self, game: str) -> aggregates.Scores:
        return np.array(
            [np.mean([r for e in run for r in e["returns"]]) for run in self._by_seed(game)]
        )

    def normalized(self) -> dict[str, aggregates.Scores]:
        """Human-normalised scores of each run, for the games that have reference scores."""
        known = [game for game in self.conditions if reference_for(game).human_score is not None]
        return {
            g: np.array([*map(reference_for(g).human_normalized, self.mean_returns(g))])
            for g in known
        }

    def drift_ratios(self) -> dict[str, aggregates.Scores]:
        """Each run's open-loop error over copy-last-frame's, where it was measured."""
        ratios = {
            game: [
                np.sum(drift["model_mse"]) / np.sum(drift["copy_last_frame_mse"])
                for run in self._by_seed(game)
                for drift in [entry["drift"] for entry in run if entry.get("drift")][:1]
                if np.sum(drift["copy_last_frame_mse"])
            ]
            for game in self.conditions
        }
        return {game: np.array(runs) for game, runs in ratios.items() if runs}


def group_into_methods(results: Sequence[Result]) -> list[Method]:
    methods: list[Method] = []
    for result in results:
        content = result.content
        protocol, facts = Protocol.read(content["protocol"]), _facts(content)
        conditions = {
            game: (entry.get("rom_md5"), entry.get("dataset_origin"))
            for game, entry in content["games"].items()
        }
        fitting = (
            method
            for method in methods
            if (method.protocol, method.facts) == (protocol, facts)
            and all(method.conditions.get(game, own) == own for game, own in conditions.items())
        )
        method = next(fitting, None) or Method(protocol, facts, content["preset"])
        if not method.results:
            methods.append(method)
        method.results.append(result)
        method.conditions |= conditions
    _tell_apart(methods)
    return methods


def _facts(content: dict[str, Any]) -> dict[str, Any]:
    played, training = content["protocol"], content["training"]
    return {
        "planner": played["planner"],
        "history": played["history"],
        **{
            f"plan.{name}": value
            for name, value in played.get("plan", {}).items()
            if name not in ("draft", "siblings")
        },
        # Models of one game each are a method across games. A model of several stands alone.
        "games": "+".join(training["games"]) if len(training["games"]) > 1 else "one",
        **training["settings"],
    }


def _tell_apart(methods: Sequence[Method]) -> None:
    """Add to equal labels the first facts in which they differ."""
    namesakes = defaultdict(list)
    for method in methods:
        namesakes[str(method.protocol), method.label].append(method)
    for group in (group for group in namesakes.values() if len(group) > 1):
        names = dict.fromkeys(name for method in group for name in method.facts)
        differing = [n for n in names if len({repr(m.facts.get(n)) for m in group}) > 1]
        for number, method in enumerate(group, 1):
            shown = [f"{n}={method.facts[n]}" for n in differing if n in method.facts][:3]
            method.label += f" #{number} ({', '.join(shown) or 'other data or ROM'})"
