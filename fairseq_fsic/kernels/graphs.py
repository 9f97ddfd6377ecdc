"""Replay of the inner loop as CUDA graphs, since launching its small kernels costs the most."""

from collections.abc import Callable
from functools import cache

import torch

Launch = Callable[[], None]


class _Recorder:
    """Records new graphs for every batch, which needs no fixed shapes and so no padding."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()
        self.graphs: list[torch.cuda.CUDAGraph] = []  # the latest, which keep the pool alive
        self.warm = False

    def record(self, step: Launch) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Not `torch.cuda.graph`, which empties the caches; and the loader's thread pins memory.
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        return graph

    def run(self, steps: list[Launch], count: int) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            graphs: dict[int, torch.cuda.CUDAGraph] = {}
            for i in range(count):
                turn = i % len(steps)
                if not self.warm:  # libraries set themselves up in a first call, unrecorded
                    steps[turn]()
                    self.warm = True
                    continue
                if turn not in graphs:
                    graphs[turn] = self.record(steps[turn])
                graphs[turn].replay()
        torch.cuda.current_stream().wait_stream(self.stream)
        self.graphs = list(graphs.values())


@cache
def _recorder(device: int) -> _Recorder:
    return _Recorder()


def run_in_turn(steps: list[Launch], count: int, graphs: bool) -> None:
    """Run `count` steps, the i-th being `steps[i % len(steps)]`. Steps work in place."""
    if graphs and count > 2 * len(steps):
        _recorder(torch.cuda.current_device()).run(steps, count)
    else:
        for i in range(count):
            steps[i % len(steps)]()
