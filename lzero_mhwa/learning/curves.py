"""Training metrics, averaged into the points of curves."""

from dataclasses import dataclass, field


@dataclass
class Curves:
    """Plain values only, so that a checkpoint holds it and a resumed run has no gap."""

    points: dict[str, list[float]] = field(default_factory=dict)
    sums: dict[str, float] = field(default_factory=dict)
    count: int = 0

    def add(self, metrics: dict[str, float]) -> None:
        self.count += 1
        for name, value in metrics.items():
            self.sums[name] = self.sums.get(name, 0.0) + value

    def close_point(self, update: int) -> dict[str, float]:
        """Append the means since the last point, and return them."""
        means = {name: total / self.count for name, total in self.sums.items()}
        for name, value in {"update": update, **means}.items():
            self.points.setdefault(name, []).append(value)
        self.sums, self.count = {}, 0
        return means
