"""Attention in which all the captions of an image share one copy of its prefix.

transformers runs the language model's layers, and calls `attention` in each of them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.core.ensemble import widen

NAME = "fsic_shared_prefix"
# Given a layer's number, queries [B, T, H, d] and keys with values [B, T, 2, G, d]: [B, T, H, d].
# H query heads share G heads of keys and values.
Attend = Callable[[int, Tensor, Tensor], Tensor]


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    scaling: float,
    attend: Attend,
    **unused: Any,
) -> tuple[Tensor, None]:
    memory = torch.stack([key, value], 1).permute(0, 3, 1, 2, 4)
    mixed = attend(module.layer_idx, widen(query).transpose(1, 2) * scaling, widen(memory))
    return mixed.to(query.dtype), None


def over_prefix(query: Tensor, memory: Tensor, real: Tensor) -> Tensor:
    """Causal attention, to the positions [B, T] that are `real`."""
    allowed = real[:, None, None].expand(-1, 1, real.size(1), -1).tril()
    key, value = memory.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(
        query.transpose(1, 2), key, value, allowed, scale=1.0, enable_gqa=True
    ).transpose(1, 2)


class Seating:
    """Rows of captions, regrouped by their image into [images, most captions of one image]."""

    def __init__(self, image: Tensor, images: int) -> None:
        rank = F.one_hot(image, images).cumsum(0).gather(1, image[:, None])[:, 0] - 1
        self.shape = (images, int(rank.max()) + 1)
        self.seats = image * self.shape[1] + rank

    def product(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Each row [B, G, m, k] times its image's matrix [I, G, k, n]: [B, G, m, n]."""
        seated = rows.new_zeros(math.prod(self.shape), *rows.shape[1:]).index_copy(
            0, self.seats, rows
        )
        result = seated.unflatten(0, self.shape).transpose(1, 2).flatten(2, 3) @ shared
        return result.unflatten(2, (self.shape[1], -1)).transpose(1, 2).flatten(0, 1)[self.seats]


def over_captions(
    query: Tensor, own: Tensor, prefix: Tensor, real: Tensor, seating: Seating
) -> Tensor:
    """The last T of a caption's S positions attend to its prefix, and causally to the caption.

    `own` is [2, B, G, S, d] and `prefix` [2, I, G, P, d]. `real` [B, P] masks the prefix.
    """
    steps, groups, length = query.size(1), own.size(2), own.size(3)
    query = query.transpose(1, 2).unflatten(1, (groups, -1)).flatten(2, 3)  # [B, G, H / G * T, d]
    to_prefix = seating.product(query, prefix[0].mT).masked_fill(~real[:, None, None], -math.inf)
    to_own = query @ own[0].mT
    if steps > 1:
        later = real.new_ones(steps, length).triu(length - steps + 1)
        to_own = to_own.masked_fill(later.repeat(query.size(2) // steps, 1), -math.inf)
    weights = torch.cat([to_prefix, to_own], 3).softmax(3).split([prefix.size(3), length], 3)
    mixed = seating.product(weights[0], prefix[1]) + weights[1] @ own[1]
    return mixed.unflatten(2, (-1, steps)).flatten(1, 2).transpose(1, 2)
