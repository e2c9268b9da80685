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
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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

# For one node in each tree: scores (E, actions), -inf where illegal, and the value (E,).
Appraisal = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class _Node:
    value: float
    actions: list[int]  # Best first. Empty where the search goes no deeper.
    scores: list[float]  # The prior is their softmax.
    column: int  # Among the imagined nodes.

    def logits(self, temperature: float) -> list[float]:
        if not self.actions:
            return [0.0]
        return [
            math.log(math.exp((score - self.scores[0]) / temperature) + _PRIOR_SPACING * rank)
            for score, rank in zip(self.scores, range(len(self.scores), 0, -1), strict=True)
        ]


def _nodes_from(appraisal: Appraisal, branches: int, column: int) -> list[_Node]:
    ranked, order = appraisal[0].sort(descending=True, stable=True)
    nodes = []
    for scores, actions, value in zip(
        ranked.tolist(), order.tolist(), appraisal[1].tolist(), strict=True
    ):
        count = min(branches, sum(map(math.isfinite, scores)))
        nodes.append(_Node(value, actions[:count], scores[:count], column))
    return nodes


def tree_search(world: World[NodesT], roots: NodesT, config: PlanConfig, discount: float) -> Tensor:
    """Return each environment's most visited action (E,); among equals, the best by Q."""
    return visit_counts(world, roots, config, discount).argmax(1)


def visit_counts(
    world: World[NodesT], roots: NodesT, config: PlanConfig, discount: float
) -> Tensor:
    """Search with Q as the scores, and the best Q as a node's value."""

    def appraise(nodes: NodesT) -> Appraisal:
        q = world.q_values(nodes)[:, 0]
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
    """Visits of the root's actions (E, actions), plus a fraction that ranks them by score."""
    root_scores = at_roots[0]
    trees, imagined, columns = len(root_scores), roots, 1
    table = [_nodes_from(at_roots, config.branches, 0)]  # By simulation, then by tree.
    centres = [node.value for node in table[0]]
    one_player = [-1] * trees

    tree = mz_tree.Roots(trees, [list(range(len(node.actions))) for node in table[0]])
    for _ in range(2):
        logits = [node.logits(config.temperature) for node in table[0]]
        tree.prepare_no_noise([0.0] * trees, logits, one_player)
    ranges = mz_tree.MinMaxStatsList(trees)
    ranges.set_delta(_SMALLEST_VALUE_RANGE)

    for simulation in range(1, config.simulations + 1):
        origins, ranks, paths = _traverse(tree, ranges, discount, trees)
        parents = [table[origin][index] for index, origin in enumerate(origins)]
        # Below a node without actions, this reward keeps the value exactly as it is.
        leaves, rewards = list(parents), [(1 - discount) * parent.value for parent in parents]
        if any(parent.actions for parent in parents):
            chosen = [(p.actions or [0])[rank] for p, rank in zip(parents, ranks, strict=True)]
            picks = torch.tensor([[p.column for p in parents], chosen], device=root_scores.device)
            step = world.step(imagined.select(picks[0, :, None]), picks[1, :, None, None])
            children = _nodes_from(appraise(step.nodes), config.branches, columns)
            imagined, columns = imagined.join(step.nodes), columns + 1
            outcomes = zip(step.reward[:, 0].tolist(), step.end[:, 0].tolist(), strict=True)
            depths = paths.get_search_len()
            for index, (reward, end) in enumerate(outcomes):
                parent = parents[index]
                if not parent.actions:
                    continue
                regret = parent.scores[0] - parent.scores[ranks[index]]
                rewards[index] = reward - config.regret_weight * regret
                leaves[index] = children[index]
                if end > 0.5 or depths[index] >= config.max_depth:
                    leaves[index] = _Node(0.0 if end > 0.5 else children[index].value, [], [], 0)
        table.append(leaves)
        # Taking c from values and (1 - discount) c from rewards takes c from every return.
        rewards = [r - (1 - discount) * c for r, c in zip(rewards, centres, strict=True)]
        values = [leaf.value - c for leaf, c in zip(leaves, centres, strict=True)]
        logits = [leaf.logits(config.temperature) for leaf in leaves]
        for _ in range(2):
            mz_tree.batch_backpropagate(
                simulation, discount, rewards, values, logits, ranges, paths, one_player
            )

    counts = torch.zeros(root_scores.shape)
    for row, root, visits in zip(counts, table[0], tree.get_distributions(), strict=True):
        row[root.actions] = torch.tensor([n / 2 + 1 / (2 + i) for i, n in enumerate(visits)])
    return counts.to(root_scores.device)


def _traverse(
    tree: Any, ranges: Any, discount: float, trees: int
) -> tuple[list[int], list[int], Any]:
    """Walk to a leaf in each tree. Returns its parent's simulation, its rank, and the paths.

    Scores within 1e-6 of each other count as tied, which happens by chance about once in 50,000
    choices. A walk changes nothing, so taking the least of several makes the same choice each time.
    """
    walks = []
    for _ in range(_TRAVERSALS):
        paths = mz_tree.ResultsWrapper(trees)
        origins, _, ranks, _ = mz_tree.batch_traverse(
            tree, _PB_C_BASE, _PB_C_INIT, discount, ranges, paths, [-1] * trees
        )
        walks.append((origins, ranks, paths))
    return min(walks, key=lambda walk: walk[:2])
