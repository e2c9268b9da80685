"""CUDA graphs for decoding, where launching kernels takes longer than running them.

Attention reads a cache that grows, so it stays outside. The rest of a layer works row by row, and
is recorded once for each power of two of rows.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

MOST_ROWS = 1024  # Beyond this, the arithmetic takes longer than the launches.
_WARM_UP_CALLS = 3

# Makes a call repeatable. It returns the function that repeats it, and where the result will be.
Recorder = Callable[[Callable[[], Tensor]], tuple[Callable[[], None], Tensor]]


def record_cuda_graph(call: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # Libraries allocate on their first calls, which a graph forbids.
        for _ in range(_WARM_UP_CALLS):
            call()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = call()
    return graph.replay, result


class Replayer:
    """Repeats a function of rows (..., D) that never waits for the device.

    A recording reads the weights where they lie, so it follows updates made in place.
    """

    def __init__(self, function: Callable[..., Tensor], record: Recorder) -> None:
        self._function, self._record = function, record
        self._recordings: dict[int, tuple[Tensor, Callable[[], None], Tensor]] = {}

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        shape = inputs[0].shape
        rows = shape[:-1].numel()
        size = 1 << (rows - 1).bit_length()
        if size not in self._recordings:
            slots = inputs[0].new_zeros(len(inputs), size, shape[-1])
            self._recordings[size] = slots, *self._record(lambda: self._function(*slots))
        slots, replay, result = self._recordings[size]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot[:rows].view(shape).copy_(tensor)
        replay()
        return result[:rows].view(shape).clone()
