"""The one imagination step: states and actions in; reward, end and the next states out."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lzero_mhwa.constants import FRAME_TOKENS, STEP_TOKENS
from lzero_mhwa.model.cache import Branches, Growth, Store, new_trees
from lzero_mhwa.model.mhwa import Mhwa, critic_position
from lzero_mhwa.planning.decoding import Drafts, PassCosts, decode_frame
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.world import Transition


@dataclass(frozen=True)
class Nodes:
    """K real or imagined states in each of E trees. Nodes never change."""

    history: History  # E K rows
    hidden: Tensor  # (E, K, D) at the last frame's last token
    store: Store
    drafts: Drafts
    branches: Branches
    in_store: Tensor  # (E, K) bool: whether `branches` still describes `history`

    def select(self, index: Tensor) -> "Nodes":
        trees = torch.arange(len(index), device=index.device)[:, None]
        return Nodes(
            self.history.rows((trees * self.hidden.shape[1] + index).flatten()),
            self.hidden[trees, index],
            self.store,
            self.drafts,
            self.branches.select(index),
            self.in_store[trees, index],
        )

    def join(self, other: "Nodes") -> "Nodes":
        trees = len(self.hidden)
        rows = (
            torch.cat([mine.unflatten(0, (trees, -1)), theirs.unflatten(0, (trees, -1))], 1)
            for mine, theirs in zip(self.history, other.history, strict=True)
        )
        return Nodes(
            History(*(tensor.flatten(0, 1) for tensor in rows)),
            torch.cat([self.hidden, other.hidden], 1),
            self.store,
            self.drafts,
            self.branches.join(other.branches),
            torch.cat([self.in_store, other.in_store], 1),
        )

    @property
    def tokens(self) -> Tensor:
        """The last frame, (E, K, 36)."""
        return self.history.last_frame().view(*self.hidden.shape[:2], FRAME_TOKENS)


class Imagination:
    """Runs a model in evaluation mode on windows of at most `window` frames."""

    def __init__(self, model: Mhwa, window: int, draft: bool = True) -> None:
        self.model = model
        self.window = max(window, 2)  # A frame to imagine, and one to imagine it from.
        self._pass_costs = PassCosts(model) if draft else None

    @torch.inference_mode()
    def start(self, history: History) -> Nodes:
        """Make each row of a history the root of a tree."""
        history = history.latest(self.window).with_capacity(self.window)
        store, branches, hidden = self._prefill(history)
        in_store = torch.ones_like(branches.length).bool()
        return Nodes(history, hidden, store, Drafts(history), branches, in_store)

    @torch.inference_mode()
    def q_values(self, nodes: Nodes) -> Tensor:
        """(E, K, 18), with -inf for illegal actions."""
        return self.model.q_values(nodes.hidden, nodes.history.games[:: nodes.hidden.shape[1]])

    @torch.inference_mode()
    def step(
        self, nodes: Nodes, actions: Tensor, sampler: torch.Generator | None = None
    ) -> Transition[Nodes]:
        """Try actions (E, K, A) at nodes (E, K), giving K A children a tree.

        Frames are the most likely tokens, or are sampled if there is a `sampler` (on the CPU).
        """
        trees, parents, tried = actions.shape
        parent_of = torch.arange(parents, device=actions.device).repeat_interleave(tried)
        twins = nodes.select(parent_of.expand(trees, -1))
        history = twins.history.latest(self.window - 1).with_action(actions.flatten())
        shared = bool(nodes.in_store.all() & (nodes.history.frames < self.window).all())
        if shared:
            store, branches = nodes.store, twins.branches
        else:
            # Positions are absolute, so a window that slides is read afresh. Siblings share that.
            store, branches, _ = self._prefill(nodes.history.latest(self.window - 1))
            branches = branches.select(actions.new_zeros(trees * parents, tried))
        growth = Growth(self.model.backbone, store, branches, STEP_TOKENS)
        draft = nodes.drafts.after(twins.history)
        tokens, hidden = self._decode(growth, branches, history, actions.flatten(), draft, sampler)
        nodes.drafts.learn(twins.history, tokens)

        hidden = hidden.view(trees, parents * tried, STEP_TOKENS, -1)
        children = Nodes(
            history.with_frame(tokens),
            hidden[:, :, -1].clone(),
            nodes.store,
            nodes.drafts,
            growth.grown(torch.full_like(branches.length, STEP_TOKENS))
            if shared
            else twins.branches,
            twins.in_store & shared,
        )
        negative, _, positive = self.model.reward_head(hidden[:, :, 0]).softmax(-1).unbind(-1)
        end = self.model.end_head(hidden[:, :, 0]).softmax(-1)[..., 1]
        return Transition(children, positive - negative, end)

    def _prefill(self, history: History) -> tuple[Store, Branches, Tensor]:
        """Read each row up to its last frame's last token, into a store of its own."""
        model, frames = self.model, int(history.frames.max())
        x = model.embedding(
            history.tokens[:, :frames], history.actions[:, :frames], history.games, model.codes
        )[:, :-1]
        store, empty = new_trees(model.backbone, len(x))
        growth = Growth(model.backbone, store, empty, x.shape[1])
        last = critic_position(history.frames[:, None] - 1)
        hidden = growth.run(x[:, None], 0, last)[:, :, 0]
        return store, growth.grown(last + 1), hidden

    def _decode(
        self,
        growth: Growth,
        branches: Branches,
        history: History,
        actions: Tensor,
        draft: Tensor,
        sampler: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the next frames (N, 36), and the states (N, 37, D) at the action and at them."""
        model, rows = self.model, len(actions)
        offsets = torch.arange(STEP_TOKENS, device=actions.device)
        placement = model.embedding.placement(branches.length.view(-1, 1) + offsets, history.games)
        placement[:, 0] += model.embedding.action(actions)
        slots = history.frames[:, None] * FRAME_TOKENS + offsets[:FRAME_TOKENS]
        hidden = torch.empty_like(placement)
        noise = None
        if sampler is not None:
            # With Gumbel noise drawn beforehand, a sample is an argmax and can be verified too.
            noise = torch.empty(rows, FRAME_TOKENS, model.vocabulary).exponential_(
                generator=sampler
            )
            noise = -noise.log().to(actions.device)

        def predict(tokens: Tensor, start: int, stop: int) -> Tensor:
            x = placement[:, start:stop].clone()
            if stop > 1:
                part = model.embedding.frame_part(tokens, model.codes, max(start - 1, 0), stop - 1)
                x[:, -part.shape[1] :] += part
            states = growth.run(x.unflatten(0, branches.length.shape), start)
            hidden[:, start:stop] = states.flatten(0, 1)
            scored = slice(start, min(stop, FRAME_TOKENS))
            if start == FRAME_TOKENS:
                return tokens[:, scored]
            logits = model.token_readout(
                hidden[:, scored], history.tokens, history.actions, slots[:, scored]
            ).logits()
            return (logits if noise is None else logits + noise[:, scored]).max(-1).indices

        costs = self._pass_costs
        position_cost = costs.position_cost(rows, growth.slots_read) if costs else math.inf
        return decode_frame(draft, predict, position_cost), hidden
