"""The Manager and the Worker. They take embeddings and know nothing of frames or actions."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lzero_mhwa.config import BackboneConfig
from lzero_mhwa.model.attention import Attention, Memory, take_positions
from lzero_mhwa.model.dropout import dropout
from lzero_mhwa.model.linear import Linear
from lzero_mhwa.model.moe import Experts, Router, Routing
from lzero_mhwa.model.replaying import MOST_ROWS, Recorder, Replayer, record_cuda_graph


class Block(nn.Module):
    """A pre-norm transformer block whose feed-forward is dense or a mixture of experts."""

    def __init__(self, config: BackboneConfig, mlp_width: int, experts: int) -> None:
        super().__init__()
        width = config.width
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, config.heads, config.dropout)
        self.mlp_norm = nn.LayerNorm(width)
        self.router = Router(config) if experts else None
        self.mlp = (
            Experts(experts, width, mlp_width)
            if experts
            else nn.Sequential(Linear(width, mlp_width), nn.GELU(), Linear(mlp_width, width))
        )
        self.dropout = config.dropout
        self.compiled: Callable[..., tuple[Tensor, Routing | None]] | None = None
        self.replayer: Replayer | None = None

    def forward(
        self, x: Tensor, context: Tensor | None, read: Tensor | None, memory: Memory | None
    ) -> tuple[Tensor, Routing | None]:
        run = self.compiled if self.compiled and self.training else Block.run
        return run(self, x, context, read, memory)

    def run(
        self, x: Tensor, context: Tensor | None, read: Tensor | None, memory: Memory | None
    ) -> tuple[Tensor, Routing | None]:
        attended = self.attention(self.attention_norm(x), read, memory)
        if read is not None:
            x = take_positions(x, read)
            context = None if context is None else take_positions(context, read)
        if memory is not None and self.replayer and x.shape[:2].numel() <= MOST_ROWS:
            return self.replayer([x, attended] if context is None else [x, attended, context]), None
        return self.feed_forward(x, attended, context)

    def feed_forward(
        self, x: Tensor, attended: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, Routing | None]:
        rate = self.dropout * self.training
        x = dropout(attended, rate, add_to=x)
        normed = self.mlp_norm(x)
        if self.router is None:
            return dropout(self.mlp(normed), rate, add_to=x), None
        routing = self.router(normed, context)
        return dropout(self.mlp(normed, routing), rate, add_to=x), routing

    def replay_decoding(self, record: Recorder) -> None:
        self.replayer = self.replayer or Replayer(lambda *rows: self.feed_forward(*rows)[0], record)


class Manager(nn.Module):
    """Reads every k-th token, and turns each of its states into a context for the routers."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.stop_gradient = config.stop_gradient
        self.blocks = nn.ModuleList(
            Block(config, config.manager_mlp_width, experts=0) for _ in range(config.manager_layers)
        )
        self.norm = nn.LayerNorm(config.width)
        self.projector = Linear(config.width, config.width)

    def forward(self, x: Tensor, memories: Sequence[Memory] = ()) -> tuple[Tensor, Tensor]:
        """Return the states h and the contexts z, both (B, M, D) like x."""
        for block, memory in zip_longest(self.blocks, memories):
            x, _ = block(x, None, None, memory)
        states = self.norm(x)
        return states, self.projector(states.detach() if self.stop_gradient else states)


class BackboneOutput(NamedTuple):
    hidden: Tensor  # (B, L, D), or (B, R, D) at the positions read
    manager_states: Tensor | None  # (B, ceil(L / k), D)
    routings: list[Routing]  # One for each MoE layer; the last covers the positions read.


class Backbone(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.manager = Manager(config) if config.manager_layers else None
        mlp_width, experts = config.worker_mlp_width, config.experts
        if not config.routed:
            mlp_width, experts = mlp_width * max(experts, 1), 0
        self.worker = nn.ModuleList(
            Block(config, mlp_width, experts) for _ in range(config.worker_layers)
        )
        self.norm = nn.LayerNorm(config.width)

    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def compile_training(self) -> None:
        """Layers of one kind share their compiled code. Acting, whose shapes vary, stays eager."""
        compiled = torch.compile(Block.run)
        for block in self.blocks():
            block.compiled = compiled

    def replay_decoding(self, record: Recorder = record_cuda_graph) -> None:
        """From now on the model must stay on its device."""
        for block in self.blocks():
            block.replay_decoding(record)

    def forward(self, x: Tensor, read: Tensor | None = None) -> BackboneOutput:
        """Run on embeddings (B, L, D). With `read` (B, R), the last layer works only there."""
        x = dropout(x, self.config.dropout * self.training)
        states = context = None
        if self.manager is not None:
            states, contexts = self.manager(x[:, :: self.config.stride])
            # Context m has seen position mk, and is held for positions mk to mk + k - 1.
            held = torch.arange(x.shape[1], device=x.device) // self.config.stride
            context = take_positions(contexts, held.expand(len(x), -1))
        hidden, routings = self.run_worker(x, context, read)
        return BackboneOutput(hidden, states, routings)

    def run_worker(
        self,
        x: Tensor,
        context: Tensor | None,
        read: Tensor | None,
        memories: Sequence[Memory] = (),
    ) -> tuple[Tensor, list[Routing]]:
        routings = []
        for layer, (block, memory) in enumerate(zip_longest(self.worker, memories), 1):
            x, routing = block(x, context, read if layer == len(self.worker) else None, memory)
            if routing is not None:
                routings.append(routing)
        return self.norm(x), routings
