"""Nearest neighbours, and the captions that a model looks up."""

from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.kernels.products import dot_products
from fairseq_fsic.models.ensemble import FullPrecision
from fairseq_fsic.retrieval.cider import inverse_frequencies, pairwise_cider
from fairseq_fsic.text.symbols import EOS, PAD

KEYS_AT_ONCE = 2**14
CELLS_AT_ONCE = 2**21  # CIDEr holds a number for every candidate's token and every reference
RANK_OFFSET = 16  # the caption at rank r counts 1 / (16 + r)


def nearest(queries: Tensor, keys: Tensor, count: int) -> Tensor:
    """The rows of `keys` with the largest dot products, [B, count], a chunk of keys at a time."""
    scores, rows = [], []
    with torch.autocast(queries.device.type, enabled=False):
        for start in range(0, len(keys), KEYS_AT_ONCE):
            similarity = dot_products(keys[start : start + KEYS_AT_ONCE], queries.to(keys.dtype))
            best = similarity.topk(min(count, similarity.size(1)))
            scores.append(best.values)
            rows.append(best.indices + start)
    return torch.cat(rows, 1).gather(1, torch.cat(scores, 1).topk(min(count, len(keys))).indices)


def any_of(neighbours: Tensor) -> Tensor:
    """A random one from each row: [B, k] -> [B]."""
    choice = torch.randint_like(neighbours[:, :1], neighbours.size(1))
    return neighbours.gather(1, choice)[:, 0]


class Measured(FullPrecision):
    """Its buffers are measured from the data, so they take their shapes from what is loaded."""

    BUFFERS: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        for name in self.BUFFERS:
            self.register_buffer(name, torch.zeros(0))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name in self.BUFFERS:
            if prefix + name in state:
                setattr(self, name, state[prefix + name].to(self.get_buffer(name).device))
        super()._load_from_state_dict(state, prefix, *rest)


class CiderWeights(Measured):
    """Scores captions against each other, with the n-grams' rarity in the training captions."""

    basis: Tensor  # [D, r], orthonormal
    folded: Tensor  # `Vocabulary.scored_as`, under the name that stored models use
    _weights: tuple[Tensor, Tensor] | None = None  # with the `folded` that they were made for

    def inverse_frequencies(self) -> Tensor:
        raise NotImplementedError

    def cider_with_neighbours(self, candidates: Tensor, directions: Tensor, count: int) -> Tensor:
        """Each candidate's weighted CIDEr-D against its image's nearest captions: [B, K]."""
        raise NotImplementedError

    def weights(self) -> Tensor:
        if self._weights is None or self._weights[1] is not self.folded:  # loaded or moved since
            self._weights = self.inverse_frequencies(), self.folded
        return self._weights[0]

    def cider(self, candidates: Tensor, references: Tensor) -> Tensor:
        """CIDEr-D with the n-gram frequencies of these captions: [B, K, R]."""
        ours, theirs = self.as_scored(candidates), self.as_scored(references)
        count = max(1, CELLS_AT_ONCE // (ours[0].numel() * theirs.size(1)))
        parts = zip(ours.split(count), theirs.split(count), strict=True)
        return torch.cat([pairwise_cider(a, b, self.weights()) for a, b in parts])

    def cider_with_each_other(self, candidates: Tensor, votes: Tensor | float = 1.0) -> Tensor:
        """Each candidate's summed CIDEr-D against the others, who count `votes`: [B, K]."""
        scores = self.cider(candidates, candidates) * votes
        return scores.sum(2) - scores.diagonal(dim1=1, dim2=2)

    def as_scored(self, tokens: Tensor) -> Tensor:
        """Without letter case, punctuation or spare padding."""
        kept = self.folded[tokens].masked_fill(tokens.eq(EOS), EOS)
        kept = kept.gather(-1, kept.eq(PAD).byte().argsort(stable=True))
        return kept[..., : max(1, int(kept.ne(PAD).sum(-1).max()))]


class CaptionMemory(CiderWeights):
    """Captions [N, T] under keys [N, r]: their directions in `basis`."""

    tokens: Tensor
    keys: Tensor
    owners: Tensor  # the image of each of the first captions, which are the paired ones
    BUFFERS = ("tokens", "keys", "basis", "folded", "owners")

    def fill(
        self, tokens: Tensor, keys: Tensor, basis: Tensor, scored_as: Tensor, owners: Tensor
    ) -> None:
        self.tokens, self.keys, self.basis = tokens.int(), keys.float(), basis.float()
        self.folded, self.owners = scored_as.clone(), owners

    def inverse_frequencies(self) -> Tensor:
        return inverse_frequencies(self.as_scored(self.tokens))

    def nearest(self, directions: Tensor, count: int) -> Tensor:
        """The rows of the nearest captions, nearest first: [B, count]."""
        return nearest(directions.float() @ self.basis, self.keys, count)

    def look_up(self, directions: Tensor, count: int) -> Tensor:
        """[B, count, T]"""
        return self.tokens[self.nearest(directions, count)].long()

    def cider_with_neighbours(self, candidates: Tensor, directions: Tensor, count: int) -> Tensor:
        scores = self.cider(candidates, self.look_up(directions, count))
        weights = 1 / (RANK_OFFSET + torch.arange(scores.size(2), device=scores.device))
        return (scores * weights).sum(2) / weights.sum()
