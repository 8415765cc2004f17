"""Time on the GPU, and on the host."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import torch

_RUNS = 25
_CALLS_IN_A_RUN = 100


@cache
def _ballast() -> torch.Tensor:
    return torch.empty(2**28, dtype=torch.uint8, device="cuda")


def microseconds(function: Callable[[], object]) -> float:
    """The median of replays of a graph, so Python takes no part. Writing 256 MB flushes the L2 before each."""
    function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        function()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_RUNS)]
    for start, end in events:
        _ballast().zero_()
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(start.elapsed_time(end) for start, end in events)


def eager_microseconds(function: Callable[[], object], runs: int = _RUNS, calls: int = _CALLS_IN_A_RUN) -> float:
    """The wall time of one of many plain calls in a row, as the median of several runs."""
    function()
    seconds = []
    for _ in range(runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds) / calls
