"""The parts of a recurrent decoder with frozen weights, with their gradients written by hand.

A GPU spends longer on launching a time step's small operations than on running them. So each part
keeps buffers with a row for each token, cut into time steps once. Whatever the recurrence allows is
done for all tokens together, before or after the loop.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten


class Steps(NamedTuple):
    """For each time step, its rows of a buffer and of that buffer's gradient."""

    value: Sequence[Tensor]
    gradient: Sequence[Tensor]


class Timeline:
    """Captions, longest first, whose tokens are listed one time step after another."""

    def __init__(self, sizes: list[int], like: Tensor) -> None:
        self.sizes, self.like = sizes, like
        self.captions, self.tokens = sizes[0], sum(sizes)
        numbers = torch.arange(self.captions + self.tokens, device=like.device)
        self.caption = torch.cat([numbers[:size] for size in sizes])  # of each token
        self.previous = torch.cat(self.before(numbers))  # its row in a buffer with a start

    def buffer(self, *shape: int, start: bool = False) -> Tensor:
        """With `start`, a row for each caption's first state stands before the tokens' rows."""
        return self.like.new_zeros(self.tokens + (self.captions if start else 0), *shape)

    def now(self, buffer: Tensor) -> Sequence[Tensor]:
        return buffer[-self.tokens :].split(self.sizes)

    def before(self, buffer: Tensor) -> list[Tensor]:
        """For each step, the previous rows of the captions that go on."""
        parts = buffer.split([self.captions, *self.sizes])
        return [part[:size] for part, size in zip(parts, self.sizes, strict=False)]

    def alive(self, by_caption: Tensor) -> Sequence[Tensor]:
        return [by_caption[:size] for size in self.sizes]

    def steps(self, value: Tensor, gradient: Tensor) -> Steps:
        return Steps(self.now(value), self.now(gradient))


class Part:
    def forward(self, step: int) -> None:
        raise NotImplementedError

    def turn(self) -> None:
        """Between the last forward step and the first backward one."""

    def backward(self, step: int) -> None:
        raise NotImplementedError


class Product(Part):
    """Adds source @ weight.T to the target."""

    def __init__(self, source: Steps, weight: Tensor, target: Steps) -> None:
        self.source, self.target = source, target
        self.weight = weight.to(target.value[0].dtype)
        self.transposed = self.weight.T

    def forward(self, step: int) -> None:
        self.target.value[step].addmm_(self.source.value[step], self.transposed)

    def backward(self, step: int) -> None:
        self.source.gradient[step].addmm_(self.target.gradient[step], self.weight)


class Lstm(Part):
    """As `lstm_cell`. Fill `gates` before the loop. It may have more columns, for other parts."""

    def __init__(self, time: Timeline, width: int, gates: int, more: int = 0) -> None:
        self.time, self.maxout = time, gates == 5 * width
        self.gates = time.buffer(gates + more)
        self.proposal, self.squashed = time.buffer(width), time.buffer(width)
        self.hidden, self.cell, self.to_hidden = (time.buffer(width, start=True) for _ in range(3))
        self.write, self.keep, self.emit, *self.inputs = self.gates[:, :gates].split(width, 1)

        # A token's gradients: to the previous cell, then to each gate.
        gradients = time.buffer(width + gates + more)
        self.to_cell, self.to_gates = gradients[:, :width], gradients[:, width:]
        self.gradients = gradients[:, : width + gates].unflatten(1, (-1, width))
        self.slopes = torch.zeros_like(self.gradients)  # of its new cell, by the same

        self.into = time.steps(self.gates, self.to_gates)
        self.out = time.steps(self.hidden, self.to_hidden)
        self.earlier = Steps(time.before(self.hidden), time.before(self.to_hidden))
        parts = (self.gates[:, : 3 * width], self.write, self.keep, self.emit, self.proposal)
        parts_now = map(time.now, (*parts, self.squashed, self.cell, self.hidden, *self.inputs))
        self._forward = list(zip(time.before(self.cell), *parts_now, strict=True))
        self._gradients = time.now(self.gradients)
        self._to_hidden = time.now(self.to_hidden[:, None])
        following = time.now(self.to_cell[:, None])[1:]
        self._carried = [
            (gradients[: len(to_cell)], slopes[: len(to_cell)], to_cell)
            for gradients, slopes, to_cell in zip(
                self._gradients, time.now(self.slopes), following, strict=False
            )
        ]

    def forward(self, step: int) -> None:
        before, switches, write, keep, emit, proposal, squashed, cell, hidden, *inputs = (
            self._forward[step]
        )
        switches.sigmoid_()
        if self.maxout:
            torch.maximum(*inputs, out=proposal)
        else:
            torch.tanh(*inputs, out=proposal)
        torch.mul(keep, before, out=cell).addcmul_(write, proposal)
        torch.mul(emit, torch.tanh(cell, out=squashed), out=hidden)

    def turn(self) -> None:
        """`gradients` then holds the slopes of each token's output."""
        by_cell, by_write, by_keep, _, *by_inputs = self.slopes.unbind(1)
        self.to_hidden.zero_()
        by_cell.copy_(self.keep)
        aten.sigmoid_backward(self.proposal, self.write, grad_input=by_write)
        before = self.cell.index_select(0, self.time.previous)
        aten.sigmoid_backward(before, self.keep, grad_input=by_keep)
        if self.maxout:
            torch.mul(self.write, torch.ge(*self.inputs), out=by_inputs[0])
            torch.sub(self.write, by_inputs[0], out=by_inputs[1])
        else:
            aten.tanh_backward(self.write, self.proposal, grad_input=by_inputs[0])
        through_cell = aten.tanh_backward(self.emit, self.squashed)
        torch.mul(self.slopes, through_cell[:, None], out=self.gradients)
        aten.sigmoid_backward(self.squashed, self.emit, grad_input=self.gradients[:, 3])

    def backward(self, step: int) -> None:
        self._gradients[step].mul_(self._to_hidden[step])
        if step < len(self._carried):
            gradients, slopes, to_cell = self._carried[step]
            gradients.addcmul_(slopes, to_cell)


class Attending(Part):
    """As `Attention`, for queries that are projected already. Call `begin` before the loop."""

    def __init__(self, time: Timeline, score: Tensor, queries: Tensor, to_queries: Tensor) -> None:
        self.time, self.score = time, score[0].to(queries.dtype)
        self.seen, self.to_seen = time.buffer(len(self.score)), time.buffer(len(self.score))
        self.out = time.steps(self.seen, self.to_seen)
        self._queries = time.steps(queries[:, None], to_queries[:, None])
        self._seen = time.steps(self.seen[:, None], self.to_seen[:, None])

    def begin(self, regions: Tensor, keys: Tensor, padding: Tensor | None) -> None:
        time, count = self.time, regions.size(1)
        self.regions = regions.to(self.score.dtype)
        self.mixed = keys.to(self.score.dtype).index_select(0, time.caption)  # [N, R, W]
        self.scores = time.buffer(1, count)
        if padding is not None:
            self.scores.masked_fill_(padding.index_select(0, time.caption)[:, None], -math.inf)
        self.weights = torch.empty_like(self.scores)
        self._regions, self._weights = time.alive(self.regions), time.now(self.weights)
        self._mixed, self._scores = time.now(self.mixed), time.now(self.scores)
        flat = [count * size for size in time.sizes]
        self._flat = list(
            zip(self.scores.view(-1).split(flat), self.mixed.flatten(0, 1).split(flat), strict=True)
        )

    def forward(self, step: int) -> None:
        self._mixed[step].add_(self._queries.value[step]).tanh_()
        scores, mixed = self._flat[step]
        scores.addmv_(mixed, self.score)
        weights = aten._softmax(self._scores[step], 2, False, out=self._weights[step])
        torch.bmm(weights, self._regions[step], out=self._seen.value[step])

    def turn(self) -> None:
        """`mixed` then holds the slopes of each region's score, and `scores` gets its gradient."""
        aten.tanh_backward(self.score.expand_as(self.mixed), self.mixed, grad_input=self.mixed)
        self.to_seen.zero_()
        self._regions = self.time.alive(self.regions.mT)

    def backward(self, step: int) -> None:
        to_weights = torch.bmm(self._seen.gradient[step], self._regions[step])
        to_scores = aten._softmax_backward_data(
            to_weights, self._weights[step], 2, to_weights.dtype, grad_input=self._scores[step]
        )
        torch.bmm(to_scores, self._mixed[step], out=self._queries.gradient[step])

    def end(self) -> tuple[Tensor, Tensor]:
        """The gradients of the regions and of their keys."""
        caption, mixed = self.time.caption, self.mixed
        to_keys = torch.zeros_like(self.regions).index_add_(0, caption, mixed.mul_(self.scores.mT))
        torch.mul(self.weights.mT, self.to_seen[:, None], out=mixed)
        to_regions = torch.zeros_like(self.regions).index_add_(0, caption, mixed)
        # These are as large as all the other buffers together, so the teachers take turns.
        del self.mixed, self._mixed, self._flat
        return to_regions, to_keys


class Loop:
    """The parts of a time step, run over all steps. Calling it is differentiable.

    A result is valid, and can be differentiated once, until the next call.
    """

    parts: list[Part]
    last: Lstm  # whose hidden states are the result

    def begin(self, *inputs: Any) -> None:
        raise NotImplementedError

    def end(self) -> tuple[Tensor | None, ...]:
        """The gradient of each of the inputs."""
        raise NotImplementedError

    def __call__(self, *inputs: Tensor | None) -> Tensor:
        return _Run.apply(self, *inputs)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: Loop, *inputs: Tensor | None) -> Tensor:
        ctx.loop, time = loop, loop.last.time
        loop.begin(*inputs)
        for step in range(len(time.sizes)):
            for part in loop.parts:
                part.forward(step)
        return loop.last.hidden[time.captions :].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        loop, time = ctx.loop, ctx.loop.last.time
        for part in loop.parts:
            part.turn()
        loop.last.to_hidden[time.captions :] = gradient
        for step in reversed(range(len(time.sizes))):
            for part in reversed(loop.parts):
                part.backward(step)
        return None, *loop.end()
