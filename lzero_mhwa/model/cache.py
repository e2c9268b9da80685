"""Keys and values that the branches of a search tree share.

Each of E trees has one append-only store. A branch is only a mask over its slots, so branching
copies no keys or values, and all of a tree's branches attend in one call.
"""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lzero_mhwa.config import BackboneConfig
from lzero_mhwa.model.attention import Memory
from lzero_mhwa.model.backbone import Backbone

_LONG_SEGMENT = 16  # Such a segment takes several passes, which repay a copy.


class Slots:
    """The keys and values of one stack of layers."""

    def __init__(self, layers: int, trees: int, config: BackboneConfig, like: Tensor) -> None:
        self.used = 0
        # (layers, key or value, E, H, slots, D / H)
        self._data = like.new_zeros(layers, 2, trees, config.heads, 0, config.width // config.heads)

    def reserve(self, count: int) -> int:
        """Return the first of `count` new slots."""
        first, old = self.used, self._data
        self.used += count
        if self.used > old.shape[4]:
            self._data = old.new_empty(*old.shape[:4], 5 * self.used // 2, old.shape[5])
            self._data[..., :first, :] = old[..., :first, :]
        self._data[..., first : self.used, :] = 0  # A mask would not hide a stray NaN.
        return first

    def keep(self, trees: Tensor, slots: int) -> None:
        """Free all but the first slots of some trees. Branches over the rest become invalid."""
        self.used = slots
        if not torch.equal(trees, torch.arange(self._data.shape[2], device=trees.device)):
            self._data = self._data.index_select(2, trees)

    def gathered(self, slots: Tensor) -> "Slots":
        """A copy of each tree's `slots` (E, n)."""
        *outer, capacity, width = self._data.shape
        rows = torch.arange(0, self._data.numel() // width, capacity, device=slots.device)
        rows = rows.view(*outer, 1) + slots[:, None]  # (layers, 2, E, H, n)
        part = copy.copy(self)
        part._data = self._data.flatten(0, -2).index_select(0, rows.flatten())
        part._data, part.used = part._data.view(*rows.shape, width), slots.shape[1]
        return part

    def write(self, first: int, source: "Slots", count: int) -> None:
        """Fill `count` slots with the last of `source`."""
        self._data[..., first : first + count, :] = source._data[..., -count:, :]

    def memories(self, visible: Tensor) -> list[Memory]:
        layers = self._data[..., : visible.shape[-1], :]
        return [Memory(layer[0], layer[1], visible) for layer in layers]


class Store(NamedTuple):
    worker: Slots
    manager: Slots


class Branches(NamedTuple):
    """K sequences in each of E trees."""

    length: Tensor  # (E, K) positions so far
    worker_slots: Tensor  # (E, K, slots) bool
    manager_slots: Tensor  # (E, K, slots) bool
    context: Tensor  # (E, K, D): the Manager's latest z

    def select(self, index: Tensor) -> "Branches":
        """Keep branches `index` (E, K') of each tree."""
        trees = torch.arange(len(index), device=index.device)[:, None]
        return Branches(*(tensor[trees, index] for tensor in self))

    def join(self, newer: "Branches") -> "Branches":
        def joined(old: Tensor, new: Tensor) -> Tensor:
            size = max(old.shape[2], new.shape[2])
            return torch.cat([_widen(old, size), _widen(new, size)], 1)

        length = torch.cat([self.length, newer.length], 1)
        return Branches(length, *map(joined, self[1:], newer[1:]))


def _widen(mask: Tensor, size: int) -> Tensor:
    return F.pad(mask, (0, size - mask.shape[-1]))


def new_trees(backbone: Backbone, trees: int) -> tuple[Store, Branches]:
    """An empty store, and one empty branch in each tree."""
    config, like = backbone.config, backbone.norm.weight
    layers = (config.worker_layers, config.manager_layers)
    store = Store(*(Slots(count, trees, config, like) for count in layers))
    nothing = like.new_zeros(trees, 1, 0, dtype=torch.bool)
    length = like.new_zeros(trees, 1, dtype=torch.int64)
    return store, Branches(length, nothing, nothing, like.new_zeros(trees, 1, config.width))


class _Segment:
    """New slots for `length` steps of K branches. Step j of branch k is slot `j K + k`.

    Attention reads masked slots too. So when a long segment's branches see only a small part of a
    large tree, it works on a copy of that part.
    """

    def __init__(self, slots: Slots, inherited: Tensor, length: int) -> None:
        trees, self._branches, _ = inherited.shape
        self._store = self.working = slots
        self._first = slots.reserve(length * self._branches)
        self._inherited = past = _widen(inherited, self._first)
        slot = torch.arange(length * self._branches, device=inherited.device)
        self._step, self._branch = slot // self._branches, slot % self._branches
        own = (self._branch == self._branch[:, None]) & (self._step <= self._step[:, None])
        if length >= _LONG_SEGMENT:
            seen = past.any(1)  # (E, slots)
            if 2 * (most := int(seen.sum(1).max())) < self._first:
                kept = seen.argsort(dim=1, descending=True, stable=True)[:, :most]
                new = (self._first + slot).expand(trees, -1)
                self.working = slots.gathered(torch.cat([kept, new], 1))
                past = past.take_along_dim(kept[:, None], 2)
        self._past_slots = past.shape[2]
        self._visible = torch.cat([past[:, self._branch], own.expand(trees, -1, -1)], 2)

    def memories(self, start: int, stop: int) -> list[Memory]:
        start, stop = start * self._branches, stop * self._branches
        return self.working.memories(self._visible[:, start:stop, : self._past_slots + stop])

    def finish(self, steps: Tensor) -> Tensor:
        """Store the new slots, and return what each branch sees after `steps` (E, K) of them."""
        if self.working is not self._store:
            self._store.write(self._first, self.working, len(self._step))
        mine = self._branch == self._branch[: self._branches, None]
        return torch.cat([self._inherited, mine & (self._step < steps[..., None])], 2)


class Growth:
    """Extends branches by up to `length` positions. Any stretch can be run again, changed.

    Tensors here are (E, positions, K, D), the order of the slots.
    """

    def __init__(self, backbone: Backbone, store: Store, branches: Branches, length: int) -> None:
        self._backbone = backbone
        self._branches = branches
        self._stride = stride = backbone.config.stride
        self._worker = _Segment(store.worker, branches.worker_slots, length)
        self.slots_read = len(branches.length) * self._worker.working.used
        manager_length = -(-length // stride)
        self._manager = _Segment(store.manager, branches.manager_slots, manager_length)
        # The first new position that the Manager reads. It differs between branches.
        self._phase = (-branches.length % stride)[:, None, :, None]
        self._phase_range = int(self._phase.min()), int(self._phase.max())
        context = branches.context[:, None]
        self._inputs = F.pad(torch.zeros_like(context), (0, 0, 0, 0, 0, length + stride))
        self._contexts = F.pad(context, (0, 0, 0, 0, 0, manager_length))
        steps = torch.arange(length, device=context.device)[:, None, None]
        self._context_index = (steps - self._phase) // stride + 1
        self._manager_positions = steps[:manager_length] * stride + self._phase

    def run(self, x: Tensor, start: int, read: Tensor | None = None) -> Tensor:
        """Run positions `start` onward on x (E, K, n, D); the earlier ones must have been run.

        Returns states (E, K, n, D), or with `read` (E, K) only those, as (E, K, 1, D).
        """
        trees, branches, count, width = x.shape
        x, stop = x.transpose(1, 2), start + count
        context = None
        if self._backbone.manager is not None:
            self._inputs[:, start:stop] = x
            self._run_manager(start, stop)
            context = _take(self._contexts, self._context_index[:, start:stop]).flatten(1, 2)
        if read is not None:
            read = read * branches + torch.arange(branches, device=x.device)
        memories = self._worker.memories(start, stop)
        hidden, _ = self._backbone.run_worker(x.flatten(1, 2), context, read, memories)
        return hidden.view(trees, -1, branches, width).transpose(1, 2)

    def _run_manager(self, start: int, stop: int) -> None:
        """Run every Manager step that some branch has in the stretch.

        For other branches that repeats a step, or runs one too early that is masked until redone.
        """
        assert self._backbone.manager is not None
        first = -((self._phase_range[1] - start) // self._stride)
        last = -((self._phase_range[0] - stop) // self._stride)
        if first < last:
            x = _take(self._inputs, self._manager_positions[:, first:last])
            _, contexts = self._backbone.manager(
                x.flatten(1, 2), self._manager.memories(first, last)
            )
            self._contexts[:, first + 1 : last + 1] = contexts.view(x.shape)

    def grown(self, added: Tensor) -> Branches:
        """The branches with `added` (E, K) of the new positions; the rest were padding."""
        manager_steps = -((self._phase[:, 0, :, 0] - added) // self._stride)
        return Branches(
            self._branches.length + added,
            self._worker.finish(added),
            self._manager.finish(manager_steps),
            _take(self._contexts, manager_steps[:, None, :, None])[:, 0],
        )


def _take(values: Tensor, index: Tensor) -> Tensor:
    """Pick positions (E, n, K, 1) from values (E, positions, K, D)."""
    return values.gather(1, index.expand(-1, -1, -1, values.shape[-1]))
