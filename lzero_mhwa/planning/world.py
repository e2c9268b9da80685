"""What a planner needs of a world model. Every tensor is (E trees, K nodes, ...)."""

from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from torch import Tensor


class NodeBatch(Protocol):
    def select(self, index: Tensor) -> Self:
        """Keep nodes `index` (E, K') of each tree."""

    def join(self, other: Self) -> Self:
        """Each tree's nodes, followed by its nodes in `other`."""


NodesT = TypeVar("NodesT", bound=NodeBatch)


@dataclass(frozen=True)
class Transition(Generic[NodesT]):
    nodes: NodesT
    reward: Tensor  # The expected clipped reward.
    end: Tensor  # The probability that the game ended.


class Dynamics(Protocol[NodesT]):
    def step(self, nodes: NodesT, actions: Tensor) -> Transition[NodesT]:
        """Try actions (E, K, A), giving K A children a tree, each node's side by side."""


class World(Dynamics[NodesT], Protocol):
    def q_values(self, nodes: NodesT) -> Tensor:
        """(E, K, actions), with -inf for illegal actions."""
