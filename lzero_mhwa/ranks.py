"""Data-parallel training: the processes that a launcher such as `torchrun` started together."""

import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, TCPStore

from lzero_mhwa.errors import MhwaError

_BUCKET_NUMBERS = 2**23  # 32 MB of gradients.
# Ranks wait while the leader records and tokenizes. A dead rank is noticed by its closed socket.
_PATIENCE = timedelta(days=7)
_LOOPBACK = "127.0.0.1"
_groups_made = count()


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order. Alone, they do nothing."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "Ranks":
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    @classmethod
    def launched(cls) -> "Ranks":
        """What the launcher says, before any group is joined."""
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def leads(self) -> bool:
        """The leader is the one rank that writes."""
        return self.rank == 0

    def rows(self, total: int) -> slice:
        """This rank's part of a batch."""
        return slice(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        total = tensor.detach().clone()
        with _noticing_death():
            dist.all_reduce(total)
        return total

    def any(self, flag: bool) -> bool:
        return flag if self.size == 1 else bool(self.sum(torch.tensor(int(flag))))

    def gather(self, part: Tensor, total: int) -> Tensor:
        """Join each rank's `rows` of a batch."""
        whole = part.new_zeros(total, *part.shape[1:])
        whole[self.rows(total)] = part
        return self.sum(whole)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """A missing gradient is missing on all ranks. Experts are stacked: an idle one's is 0."""
        if self.size == 1:
            return
        buckets: list[list[Tensor]] = [[]]
        for gradient in (p.grad for p in parameters if p.grad is not None):
            if sum(map(torch.numel, buckets[-1])) >= _BUCKET_NUMBERS:
                buckets.append([])
            buckets[-1].append(gradient)
        with _noticing_death():
            # One bucket travels while the next is packed.
            flats = (torch.cat([gradient.flatten() for gradient in bucket]) for bucket in buckets)
            sent = [(flat, dist.all_reduce(flat, async_op=True)) for flat in flats]
            for bucket, (flat, work) in zip(buckets, sent, strict=True):
                work.wait()
                for gradient, total in zip(
                    bucket, flat.split([*map(torch.numel, bucket)]), strict=True
                ):
                    gradient.copy_(total.view(gradient.shape))

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """The other ranks run the block after the leader, and so find its files finished."""
        if not self.leads:
            self.any(False)
        yield
        if self.leads:
            self.any(False)


@contextmanager
def _noticing_death() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise MhwaError("another rank has stopped; rerun the command to go on") from error


@contextmanager
def joined_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the launcher's other processes, if there are any, for the length of the block."""
    ranks = Ranks.launched()
    if ranks.size == 1 or dist.is_initialized():
        yield Ranks.current()
        return
    backend = "gloo"
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        if local_rank >= torch.cuda.device_count():
            raise MhwaError(
                f"this machine has more ranks than its {torch.cuda.device_count()} GPUs"
            )
        torch.cuda.set_device(local_rank)
        backend = "cpu:gloo,cuda:nccl"
    if _on_one_machine(ranks):
        for name in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    # The store outlives groups and restarts, so each group needs keys of its own.
    prefix = f"mhwa-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}-{next(_groups_made)}"
    with _noticing_death():
        store = PrefixStore(prefix, _store(ranks))
        dist.init_process_group(backend, None, _PATIENCE, ranks.size, ranks.rank, store)
    try:
        yield ranks
    finally:
        dist.destroy_process_group()


def _on_one_machine(ranks: Ranks) -> bool:
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 0))
    return local_size == ranks.size or os.environ["MASTER_ADDR"] in (_LOOPBACK, "localhost")


@cache
def _store(ranks: Ranks) -> TCPStore:
    """Use the launcher's store, or host one. torch's own would listen on every address."""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    ours = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    listener = None
    if ours and _on_one_machine(ranks):
        host = _LOOPBACK
        listener = socket.create_server((host, port)).detach() if ranks.leads else None
    return TCPStore(host, port, ranks.size, ours and ranks.leads, master_listen_fd=listener)
