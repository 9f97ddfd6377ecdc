"""Images and captions as the method sees them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.text.symbols import BOS, PAD


class Images(NamedTuple):
    """Features [B, R, D], and a mask [B, R] of the real regions, or None if all are real."""

    features: Tensor
    mask: Tensor | None = None
    requests: tuple[Any, ...] | None = None  # for each image, what a decoder needs besides

    def select(self, rows: Tensor | slice) -> "Images":
        requests = self.requests
        if requests is not None:
            chosen = torch.arange(len(requests))[rows.cpu() if isinstance(rows, Tensor) else rows]
            requests = tuple(requests[i] for i in chosen.tolist())
        return Images(self.features[rows], None if self.mask is None else self.mask[rows], requests)

    def to(self, device: torch.device) -> "Images":
        mask = None if self.mask is None else self.mask.to(device)
        return Images(self.features.to(device), mask, self.requests)

    def split(self, size: int) -> list["Images"]:
        return [self.select(slice(i, i + size)) for i in range(0, len(self.features), size)]

    def pooled(self) -> Tensor:
        """The mean of each image's real regions, [B, D]."""
        if self.mask is None:
            return self.features.mean(1)
        total = self.features.masked_fill(~self.mask[..., None], 0).sum(1)
        return total / self.mask.sum(1, keepdim=True)


def join_images(parts: list[Images]) -> Images:
    """One batch out of several, padded to the largest number of regions."""
    widths = [part.features.size(1) for part in parts]
    each = (part.requests or (None,) * len(part.features) for part in parts)
    requests = tuple(one for own in each for one in own) if any(p.requests for p in parts) else None
    if len(set(widths)) == 1 and all(part.mask is None for part in parts):
        return Images(torch.cat([part.features for part in parts]), None, requests)
    features, masks = [], []
    for (regions, mask, _), width in zip(parts, widths, strict=True):
        if mask is None:
            mask = regions.new_ones(regions.shape[:2], dtype=torch.bool)
        features.append(F.pad(regions, (0, 0, 0, max(widths) - width)))
        masks.append(F.pad(mask, (0, max(widths) - width)))
    return Images(torch.cat(features), torch.cat(masks), requests)


@dataclass(frozen=True)
class Packed:
    """B captions, longest first, whose N real tokens are listed one time step after another."""

    inputs: Tensor  # [B, T] what the decoder reads: the start token, then the caption
    image: Tensor  # [B] the image that each row describes
    sizes: list[int]  # for each time step, how many rows have not ended
    positions: Tensor  # [N] each token's index in the flattened [B, T]
    targets: Tensor  # [N] the tokens to predict, end tokens included
    caption: Tensor  # [N] each token's caption, in the order given to `pack`
    words: Tensor  # [U] the distinct inputs at those positions
    word: Tensor  # [N] each position's input, as an index into `words`

    def tokens_of(self, padded: Tensor) -> Tensor:
        """[B, T, ...] -> [N, ...]"""
        return padded.flatten(0, 1).index_select(0, self.positions)


def pack(tokens: Tensor, image: Tensor | None = None, device: torch.device | None = None) -> Packed:
    """Pack padded captions [B, T]. Caption i describes `image[i]`, by default image i."""
    device = device or tokens.device
    tokens = tokens.cpu()  # the one sync: the host must know the shapes
    lengths, order = tokens.ne(PAD).sum(1).sort(descending=True, stable=True)
    steps = int(lengths[0])
    alive = torch.arange(steps)[:, None] < lengths
    step, row = alive.nonzero().T
    tokens = tokens[order, :steps]
    inputs = F.pad(tokens[:, :-1], (1, 0), value=BOS)
    words, word = inputs[row, step].unique(return_inverse=True)
    parts = (inputs, order, row * steps + step, tokens[row, step], order[row], words, word)
    inputs, order, *rest = (part.to(device, non_blocking=True) for part in parts)
    return Packed(inputs, order if image is None else image[order], alive.sum(1).tolist(), *rest)


def pack_beams(tokens: Tensor) -> Packed:
    """Pack K captions for each image, [B, K, T]."""
    count, beam, _ = tokens.shape
    return pack(tokens.flatten(0, 1), torch.arange(count * beam, device=tokens.device) // beam)


class Labelled(NamedTuple):
    """Unpaired images with a model's captions."""

    images: Images
    tokens: Tensor  # [C, T]
    owners: Tensor  # [C]
    weights: Tensor  # [C], which sum to 1 for each image


class Batch(NamedTuple):
    """What the three streams give to one update. A stream that is off gives None."""

    paired_images: Images | None
    paired_tokens: Tensor | None  # [C, T]
    owners: Tensor | None  # [C] the image of each paired caption
    images: Images | None = None  # the unpaired images
    tokens: Tensor | None = None  # the unpaired captions
    text: Tensor | None = None  # their embeddings
    labelled: Labelled | None = None
