"""The latent model as a world for the tree search, and an agent that searches in it."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lzero_mhwa.lightzero.mcts import search
from lzero_mhwa.lightzero.unizero.trained import LatentTrained
from lzero_mhwa.lightzero.versions import scalar_support
from lzero_mhwa.model.cache import Branches, Growth, Store, new_trees
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.planning.world import Transition


@dataclass(frozen=True)
class LatentNodes:
    hidden: Tensor  # (E, K, D) at each node's latent
    store: Store
    branches: Branches

    def select(self, index: Tensor) -> "LatentNodes":
        hidden = self.hidden.take_along_dim(index[..., None], 1)
        return LatentNodes(hidden, self.store, self.branches.select(index))

    def join(self, other: "LatentNodes") -> "LatentNodes":
        hidden = torch.cat([self.hidden, other.hidden], 1)
        return LatentNodes(hidden, self.store, self.branches.join(other.branches))


class LatentWorld:
    def __init__(self, trained: LatentTrained, task: int) -> None:
        self._network = trained.model.network
        self._heads = self._network.heads_of(task)
        _, self._inverse = scalar_support(trained.config.unizero.support, trained.hardware.device)

    def start(self, latents: Tensor, actions: Tensor, steps: Tensor) -> LatentNodes:
        """Read histories (E, T), each `steps` long, into the cache up to their last latent."""
        x, last = self._network.embed(latents, actions)[:, :-1], 2 * steps[:, None] - 2
        store, empty = new_trees(self._network.backbone, len(x))
        growth = Growth(self._network.backbone, store, empty, x.shape[1])
        return LatentNodes(growth.run(x[:, None], 0, last)[:, :, 0], store, growth.grown(last + 1))

    def follow(
        self, roots: LatentNodes, trees: Tensor, actions: Tensor, latents: Tensor
    ) -> LatentNodes:
        """Drop the searches below `roots`, and extend some trees (E,) by a step that was played."""
        network, store = self._network, roots.store
        branches = Branches(*(tensor[trees] for tensor in roots.branches))
        store.worker.keep(trees, branches.worker_slots.shape[-1])
        store.manager.keep(trees, branches.manager_slots.shape[-1])
        positions = branches.length + torch.arange(2, device=trees.device)
        x = torch.stack([network.action(actions), latents], 1) + network.position(positions)
        growth, one = Growth(network.backbone, store, branches, 2), torch.ones_like(branches.length)
        return LatentNodes(growth.run(x[:, None], 0, one)[:, :, 0], store, growth.grown(2 * one))

    def appraise(self, nodes: LatentNodes) -> tuple[Tensor, Tensor]:
        """The policy's logits (E, K, actions) and the values (E, K)."""
        return self._heads.policy(nodes.hidden), self._scalars(self._heads.value(nodes.hidden))

    def step(self, nodes: LatentNodes, actions: Tensor) -> Transition[LatentNodes]:
        """Try actions (E, 1, A) at a node of each tree. An end is a state that earns nothing."""
        network, actions = self._network, actions.mT
        branches = nodes.branches.select(torch.zeros_like(actions[..., 0]))
        growth, length = (
            Growth(network.backbone, nodes.store, branches, 2),
            branches.length[..., None],
        )
        acted = growth.run(network.action(actions) + network.position(length), 0)
        latent = network.log_sim_norm(self._heads.latent(acted)).exp()
        hidden = growth.run(latent + network.position(length + 1), 1)[:, :, 0]
        reward = self._scalars(self._heads.reward(acted[:, :, 0]))
        children = LatentNodes(
            hidden, nodes.store, growth.grown(torch.full_like(branches.length, 2))
        )
        return Transition(children, reward, torch.zeros_like(reward))

    def _scalars(self, logits: Tensor) -> Tensor:
        return self._inverse(logits.flatten(0, 1)).view(logits.shape[:2])


class Choices(NamedTuple):
    actions: list[int]
    priors: NDArray[np.float32]  # (N, actions)
    visits: NDArray[np.float32]  # (N, actions)
    values: list[float]


class LatentAgent:
    """Keeps each environment's latest latents and actions. With `seeds`, it explores.

    It caches what the model has read, so it must be replaced once the weights have changed.
    """

    def __init__(
        self,
        trained: LatentTrained,
        task: str,
        random: Exploration,
        seeds: Sequence[int] | None = None,
    ) -> None:
        self._trained, self._config = trained, trained.config
        self._world = LatentWorld(trained, trained.config.tasks.index(task))
        self._random, self._explores = random, seeds is not None
        self._generators = defaultdict(
            np.random.default_rng, enumerate(map(np.random.default_rng, seeds or ()))
        )
        self._roots: LatentNodes | None = None
        self._trees: dict[int, int] = {}  # Each environment's place among those roots.
        kept = self._config.plan.history
        self.histories: dict[int, deque[tuple[Tensor, int]]] = defaultdict(
            lambda: deque(maxlen=kept)
        )

    def reset(self, envs: Sequence[int] | None = None) -> None:
        for env in list(self.histories) if envs is None else envs:
            self.histories.pop(env, None)

    @torch.inference_mode()
    def act(self, observations: Tensor, masks: Tensor, envs: Sequence[int]) -> Choices:
        model, device = self._trained.model, self._trained.hardware.device
        if model.training:
            model.eval()
        newest = model.network.encode(observations.to(device)[:, None])[:, 0]
        roots = self._advance(envs, newest)
        logits, values = self._world.appraise(roots)
        priors = logits[:, 0].masked_fill(masks.to(device) == 0, -torch.inf).softmax(-1)
        searched = self._with_noise(priors, envs) if self._explores else priors
        scores = searched.clamp(min=1e-9).log().masked_fill(masks.to(device) == 0, -torch.inf)
        plan = replace(self._config.plan, temperature=1.0, regret_weight=0.0)
        ranked = search(
            self._world,
            roots,
            (scores[:, None], values),
            self._world.appraise,
            plan,
            self._config.loss.discount,
        )
        visits, actions = ranked.floor().cpu().numpy(), ranked.argmax(1).tolist()
        if self._explores:
            weights = (visits / visits.max(1, keepdims=True)).astype(float) ** (
                1 / self._config.unizero.temperature
            )
            actions = [
                int(self._generators[e].choice(len(w), p=w / w.sum()))
                for e, w in zip(envs, weights, strict=True)
            ]
        for row, action in self._random.overrule(envs, masks[0].nonzero()[:, 0].tolist()):
            actions[row] = action
        for env, latent, action in zip(envs, newest, actions, strict=True):
            self.histories[env][-1] = latent, action
        return Choices(actions, priors.cpu().numpy(), visits, values[:, 0].tolist())

    def _advance(self, envs: Sequence[int], newest: Tensor) -> LatentNodes:
        """Positions are absolute, so the cache serves until a history slides or starts again."""
        pasts = [self.histories[env] for env in envs]
        cached = all(0 < len(past) < self._config.plan.history for past in pasts)
        played = [past[-1][1] for past in pasts] if cached else []
        for past, latent in zip(pasts, newest, strict=True):
            past.append((latent, 0))
        if cached and self._roots is not None and self._trees.keys() >= set(envs):
            trees, actions = torch.tensor([[self._trees[env] for env in envs], played]).to(
                newest.device
            )
            self._roots = self._world.follow(self._roots, trees, actions, newest)
        else:
            self._roots = self._world.start(*self.padded_histories(envs))
        self._trees = {env: tree for tree, env in enumerate(envs)}
        return self._roots

    def padded_histories(self, envs: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Latents (N, T, D), actions (N, T) and the number of steps (N,)."""
        pasts, device = [self.histories[env] for env in envs], self._trained.hardware.device
        latents = pad_sequence([torch.stack([z for z, _ in past]) for past in pasts], True)
        actions = pad_sequence([torch.tensor([a for _, a in past]) for past in pasts], True)
        return latents, actions.to(device), torch.tensor([*map(len, pasts)], device=device)

    def _with_noise(self, priors: Tensor, envs: Sequence[int]) -> Tensor:
        settings = self._config.unizero
        alphas = np.full(priors.shape[1], settings.noise_alpha)
        noise = np.array([self._generators[env].dirichlet(alphas) for env in envs], np.float32)
        return priors.lerp(torch.from_numpy(noise).to(priors.device), settings.noise_weight)
