"""The keys and values of the captions that a search is writing, which stay where they are."""

import torch
from torch import Tensor

STEPS = 8  # it grows by so many, or by half


class KeyValueCache:
    """B captions take the first B places. One is copied only if it forks, or to close a gap."""

    def __init__(self, depth: int) -> None:
        self.depth, self.length = depth, 0
        # [layers, 2, places, G, room, d]. Apart, the layers would leave gaps all over the heap.
        self.memory: Tensor | None = None

    @property
    def room(self) -> int:
        """The steps that it can hold."""
        return self.length + STEPS if self.memory is None else self.memory.size(4)

    def seat(self, earlier: Tensor, steps: int) -> Tensor:
        """Room for more steps of the captions that were at these places. Returns their new ones."""
        count, rows = len(earlier), torch.arange(len(earlier), device=earlier.device)
        kept, self.length = self.length, self.length + steps
        if self.memory is None:
            return rows
        memory, (seats, groups, _, width) = self.memory, self.memory.shape[2:]
        if count > seats or self.length > self.room:
            seats = count if count <= seats else 3 * count // 2
            room = self.length + max(STEPS, self.length // 2)
            self.memory = memory.new_zeros(self.depth, 2, seats, groups, room, width)
            for before, after in zip(memory, self.memory, strict=True):
                after[:, :count, :, :kept] = before[:, earlier, :, :kept]
            return rows
        # The first caption from each place stays there, unless that is now past the end.
        # In floats, as Apple's GPUs cannot all take the least of 64-bit integers.
        places = torch.arange(seats, device=earlier.device)[:, None]
        first = torch.where(places == earlier, rows.float(), count).amin(1).long()
        moving = ((first[earlier] != rows) | (earlier >= count)).nonzero()[:, 0]
        free = first[:count].eq(count).nonzero()[:, 0]
        for layer in memory if len(moving) else ():
            layer[:, free, :, :kept] = layer[:, earlier[moving], :, :kept]
        return earlier.index_copy(0, moving, free)

    def extended(self, layer: int, latest: Tensor) -> Tensor:
        """All of a layer's, [2, B, G, room, d], given those of the last steps.

        The steps to come are zeros. Cut off, the rest would be copied for each product.
        """
        _, count, groups, steps, width = latest.shape
        if self.memory is None:
            self.memory = latest.new_zeros(self.depth, 2, count, groups, self.room, width)
        whole = self.memory[layer, :, :count]
        whole[:, :, :, self.length - steps : self.length] = latest
        return whole
