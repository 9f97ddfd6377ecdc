"""Attention in which all the captions of an image share one copy of its prefix."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.kernels.products import softmax

PREFIX = 1  # the first branch; 0 is padding


class Seating:
    """Rows, regrouped by their image into [images, most rows of one image]."""

    def __init__(self, image: Tensor, images: int) -> None:
        rank = F.one_hot(image, images).cumsum(0).gather(1, image[:, None])[:, 0] - 1
        self.shape = (images, int(rank.max()) + 1)
        self.image, self.rank, self.seats = image, rank, image * self.shape[1] + rank

    def pad(self, rows: Tensor) -> Tensor:
        seated = rows.new_zeros(math.prod(self.shape), *rows.shape[1:])
        return seated.index_copy_(0, self.seats, rows).unflatten(0, self.shape)

    def unpad(self, seated: Tensor) -> Tensor:
        return seated.flatten(0, 1).index_select(0, self.seats)

    def product(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Each row [B, G, m, k] times its image's matrix [I, G, k, n]: [B, G, m, n]."""
        result = self.pad(rows).transpose(1, 2).flatten(2, 3) @ shared
        return result.unflatten(2, (self.shape[1], -1))[self.image, :, self.rank]


class Trees:
    """An image's tokens as one sequence, in which its captions branch off from its prefix."""

    def __init__(self, seating: Seating, positions: Tensor, branches: Tensor) -> None:
        self.seating, at, branch = seating, seating.pad(positions), seating.pad(branches)
        self.real, seen = branch > 0, branch[:, None]
        allowed = (at[..., None] >= at[:, None]) & (seen.eq(PREFIX) | seen.eq(branch[..., None]))
        self.allowed = allowed[:, None]

    def attend(self, query: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """As a layer asks it. Also returns the keys and values by image, [2, I, G, L, d]."""
        query, memory = self.seating.pad(query), self.seating.pad(memory).permute(2, 0, 3, 1, 4)
        query, (key, value) = query.transpose(1, 2), memory
        if query.dtype == torch.bfloat16:
            mixed = torch.stack(list(map(_by_products, query, key, value, self._penalties)))
        else:
            mixed = F.scaled_dot_product_attention(
                query, key, value, self.allowed, scale=1.0, enable_gqa=True
            )
        return self.seating.unpad(mixed.transpose(1, 2)), memory

    @cached_property
    def _penalties(self) -> Tensor:
        """Finite, as padding is allowed nothing to attend to."""
        zeros = torch.zeros_like(self.allowed, dtype=torch.bfloat16)
        return zeros.masked_fill(~self.allowed, -1e30)


def _by_products(query: Tensor, key: Tensor, value: Tensor, penalties: Tensor) -> Tensor:
    """Of one image, [H, L, d]. On a CPU, the fused kernel gains nothing from bf16."""
    scores = query.reshape(len(key), -1, query.size(2)) @ key.mT
    weights = softmax(scores.view(*query.shape[:2], -1) + penalties)
    return (weights.view_as(scores) @ value).view(query.shape)


class Continuations:
    """Positions of captions, which attend to their image's prefix, and causally to the caption."""

    def __init__(
        self, seating: Seating, real: Tensor, steps: Tensor, room: int, dtype: torch.dtype
    ) -> None:
        """`real` [B, P] masks the prefixes. The queries are at `steps` [T], of `room` positions."""
        earlier = torch.arange(room, device=steps.device) <= steps[:, None]
        parts = real[:, None].expand(-1, len(steps), -1), earlier.expand(len(real), -1, -1)
        allowed = torch.cat(parts, 2)[:, None, None]
        self.seating = seating
        self.penalties = torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, -math.inf)

    def attend(self, query: Tensor, own: Tensor, prefix: Tensor) -> Tensor:
        """`query` is [B, T, H, d], `own` [2, B, G, room, d] and `prefix` [2, I, G, P, d]."""
        steps, groups, product = query.size(1), own.size(2), self.seating.product
        query = query.transpose(1, 2).unflatten(1, (groups, -1)).flatten(2, 3)  # [B, G, m, d]
        scores = torch.cat([product(query, prefix[0].mT), query @ own[0].mT], 3)
        weights = softmax(scores.unflatten(2, (-1, steps)) + self.penalties).flatten(2, 3)
        on_prefix, on_own = weights.split([prefix.size(3), own.size(3)], 3)
        mixed = product(on_prefix, prefix[1]) + on_own @ own[1]
        return mixed.unflatten(2, (-1, steps)).flatten(1, 2).transpose(1, 2)
