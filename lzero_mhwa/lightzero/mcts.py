"""Monte Carlo tree search on LightZero's `mz_tree`, for all environments at once.

`mz_tree` is built for MuZero's large budgets. What it needs here, and gets without a patch:

- It ignores the prior on a node's first visit. Every visit is reported twice, so there is none.
- It breaks ties from the clock. Priors are kept apart, and near ties are settled by repetition.
- Its root holds a visit of value 0, so an offset in values flattens the search. Values are
  centred on the root's.
- It masks actions only at the root. Children are numbered by rank among the legal actions.
- It has no terminals and no depth limit. Such nodes get one child, which repeats their value.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lzero_mhwa.config import PlanConfig
from lzero_mhwa.planning.world import Dynamics, NodesT, World
from lzero_mhwa.quiet import quiet_imports

with quiet_imports():
    from lzero.mcts.ctree.ctree_muzero import mz_tree

_PB_C_BASE = 19652
_PB_C_INIT = 1.25 * math.sqrt(2)  # MuZero's constant, made up for the doubled visit counts.
_SMALLEST_VALUE_RANGE = 0.01
_PRIOR_SPACING = 1e-4
_TRAVERSALS = 8
_ONE_PLAYER = [-1]

# For nodes (E, K): scores (E, K, actions), -inf where illegal, and values (E, K).
Appraisal = tuple[Tensor, Tensor]


class _Outcome(NamedTuple):
    reward: float
    end: float
    child: "_Node"


@dataclass(frozen=True)
class _Node:
    value: float
    actions: list[int]  # Best first. Empty where the search goes no deeper.
    scores: list[float]  # The prior is their softmax.
    column: int = 0  # Among the imagined nodes.
    outcomes: dict[int, _Outcome] = field(default_factory=dict)  # Imagined so far, by rank.

    def logits(self, temperature: float) -> list[float]:
        if not self.actions:
            return [0.0]
        return [
            math.log(math.exp((score - self.scores[0]) / temperature) + _PRIOR_SPACING * rank)
            for score, rank in zip(self.scores, range(len(self.scores), 0, -1), strict=True)
        ]


def _nodes_from(appraisal: Appraisal, branches: int, first_column: int) -> list[list[_Node]]:
    ranked, order = appraisal[0].sort(descending=True, stable=True)
    counts = ranked.isfinite().sum(-1).clamp(max=branches)
    tables = zip(*(part.tolist() for part in (appraisal[1], order, ranked, counts)), strict=True)
    return [
        [
            _Node(value, actions[:count], scores[:count], column)
            for column, (value, actions, scores, count) in enumerate(
                zip(*tree, strict=True), first_column
            )
        ]
        for tree in tables
    ]


def tree_search(world: World[NodesT], roots: NodesT, config: PlanConfig, discount: float) -> Tensor:
    """Return each environment's most visited action (E,); among equals, the best by Q."""
    return visit_counts(world, roots, config, discount).argmax(1)


def visit_counts(
    world: World[NodesT], roots: NodesT, config: PlanConfig, discount: float
) -> Tensor:
    """Search with Q as the scores, and the best Q as a node's value."""

    def appraise(nodes: NodesT) -> Appraisal:
        q = world.q_values(nodes)
        return q, q.amax(-1)

    return search(world, roots, appraise(roots), appraise, config, discount)


def search(
    world: Dynamics[NodesT],
    roots: NodesT,
    at_roots: Appraisal,
    appraise: Callable[[NodesT], Appraisal],
    config: PlanConfig,
    discount: float,
) -> Tensor:
    """Visits of the root's actions (E, actions), plus a fraction that ranks them by score.

    Each tree goes on by itself until it needs a node that has not been imagined. A node's children
    are first visited in order of rank, so the next few are imagined along with it.
    """
    device = at_roots[0].device
    trees = [_Tree(root, config, discount) for (root,) in _nodes_from(at_roots, config.branches, 0)]
    width = min(config.siblings, max(len(tree.root.actions) for tree in trees))
    searches, imagined, columns = [tree.simulate() for tree in trees], roots, 1
    while any(wanted := [next(one, None) for one in searches]):
        # A finished tree, or a node with too few actions, repeats itself to fill the batch.
        asked = [request or (tree.root, 0) for request, tree in zip(wanted, trees, strict=True)]
        parents = torch.tensor([[parent.column] for parent, _ in asked], device=device)
        actions = [[(parent.actions[rank:] * width)[:width]] for parent, rank in asked]
        step = world.step(imagined.select(parents), torch.tensor(actions, device=device))
        children = _nodes_from(appraise(step.nodes), config.branches, columns)
        imagined, columns = imagined.join(step.nodes), columns + width
        outcomes = zip(step.reward.tolist(), step.end.tolist(), children, strict=True)
        for (parent, rank), own in zip(asked, outcomes, strict=True):
            parent.outcomes.update(enumerate(map(_Outcome, *own), rank))

    counts = [[0.0] * at_roots[0].shape[-1] for _ in trees]
    for row, tree in zip(counts, trees, strict=True):
        for rank, (action, visits) in enumerate(zip(tree.root.actions, tree.visits(), strict=True)):
            row[action] = visits + 1 / (2 + rank)
    return torch.tensor(counts, device=device)


class _Tree:
    """One environment's search."""

    def __init__(self, root: _Node, config: PlanConfig, discount: float) -> None:
        self.root, self._config, self._discount = root, config, discount
        self._tree = mz_tree.Roots(1, [list(range(len(root.actions)))])
        for _ in range(2):
            self._tree.prepare_no_noise([0.0], [root.logits(config.temperature)], _ONE_PLAYER)
        self._ranges = mz_tree.MinMaxStatsList(1)
        self._ranges.set_delta(_SMALLEST_VALUE_RANGE)

    def visits(self) -> list[float]:
        return [count / 2 for count in self._tree.get_distributions()[0]]

    def simulate(self) -> Iterator[tuple[_Node, int]]:
        """Yield each node and rank whose outcome must be filled in before the search goes on."""
        config, discount, centre = self._config, self._discount, self.root.value
        nodes = [self.root]  # By simulation.
        for simulation in range(1, config.simulations + 1):
            origin, rank, path = self._traverse()
            parent = leaf = nodes[origin]
            # Below a node without actions, this reward keeps the value exactly as it is.
            reward = (1 - discount) * parent.value
            if parent.actions:
                if rank not in parent.outcomes:
                    yield parent, rank
                reward, end, leaf = parent.outcomes[rank]
                reward -= config.regret_weight * (parent.scores[0] - parent.scores[rank])
                if end > 0.5 or path.get_search_len()[0] >= config.max_depth:
                    leaf = _Node(0.0 if end > 0.5 else leaf.value, [], [])
            nodes.append(leaf)
            # Taking c from values and (1 - discount) c from rewards takes c from every return.
            rewards, values = [reward - (1 - discount) * centre], [leaf.value - centre]
            logits = [leaf.logits(config.temperature)]
            for _ in range(2):
                mz_tree.batch_backpropagate(
                    simulation, discount, rewards, values, logits, self._ranges, path, _ONE_PLAYER
                )

    def _traverse(self) -> tuple[int, int, Any]:
        """Walk to a leaf. Returns its parent's simulation, its rank, and the path.

        Scores within 1e-6 of each other count as tied, which happens by chance about once in 50,000
        choices. A walk changes nothing, so the least of several is the same choice each time.
        """
        walks = []
        for _ in range(_TRAVERSALS):
            path = mz_tree.ResultsWrapper(1)
            (origin,), _, (rank,), _ = mz_tree.batch_traverse(
                self._tree, _PB_C_BASE, _PB_C_INIT, self._discount, self._ranges, path, _ONE_PLAYER
            )
            walks.append((origin, rank, path))
        return min(walks, key=lambda walk: walk[:2])
