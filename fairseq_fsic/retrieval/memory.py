"""Nearest neighbours, and the captions that a model looks up."""

from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.core.symbols import EOS, PAD
from fairseq_fsic.core.teachers import FullPrecision
from fairseq_fsic.hardware.products import dot_products
from fairseq_fsic.retrieval.cider import inverse_frequencies, pairwise_cider

KEYS_AT_ONCE = 2**14
IMAGES_AT_ONCE = 8  # CIDEr holds a number for every candidate, reference and n-gram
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


class CaptionMemory(FullPrecision):
    """Captions [N, T] under keys [N, r]: their directions in the orthonormal `basis` [D, r]."""

    tokens: Tensor
    keys: Tensor
    basis: Tensor
    folded: Tensor  # `Vocabulary.scored_as`, under the name that stored models use

    def __init__(self) -> None:
        super().__init__()
        for name in ("tokens", "keys", "basis", "folded"):
            self.register_buffer(name, torch.zeros(0))
        self._weights: Tensor | None = None

    def fill(self, tokens: Tensor, keys: Tensor, basis: Tensor, scored_as: Tensor) -> None:
        self.tokens, self.keys, self.basis = tokens.int(), keys.float(), basis.float()
        self.folded, self._weights = scored_as, None

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.fill(*(state[prefix + name].to(self.keys.device) for name in self._buffers))
        super()._load_from_state_dict(state, prefix, *rest)  # now that the shapes fit

    def nearest(self, directions: Tensor, count: int) -> Tensor:
        """The rows of the nearest captions, nearest first: [B, count]."""
        return nearest(directions.float() @ self.basis, self.keys, count)

    def look_up(self, directions: Tensor, count: int) -> Tensor:
        """[B, count, T]"""
        return self.tokens[self.nearest(directions, count)].long()

    def cider(self, candidates: Tensor, references: Tensor) -> Tensor:
        """CIDEr-D with the n-gram frequencies of these captions: [B, K, R]."""
        if self._weights is None or self._weights.device != self.tokens.device:
            self._weights = inverse_frequencies(self._as_scored(self.tokens))
        parts = (self._as_scored(t).split(IMAGES_AT_ONCE) for t in (candidates, references))
        return torch.cat([pairwise_cider(a, b, self._weights) for a, b in zip(*parts, strict=True)])

    def cider_with_neighbours(self, candidates: Tensor, directions: Tensor, count: int) -> Tensor:
        """Each candidate's weighted CIDEr-D against its image's nearest captions: [B, K]."""
        scores = self.cider(candidates, self.look_up(directions, count))
        weights = 1 / (RANK_OFFSET + torch.arange(scores.size(2), device=scores.device))
        return (scores * weights).sum(2) / weights.sum()

    def cider_with_each_other(self, candidates: Tensor, votes: Tensor | float = 1.0) -> Tensor:
        """Each candidate's summed CIDEr-D against the others, who count `votes` [K]: [B, K]."""
        scores = self.cider(candidates, candidates) * votes
        return scores.sum(2) - scores.diagonal(dim1=1, dim2=2)

    def _as_scored(self, tokens: Tensor) -> Tensor:
        """Without letter case, punctuation or spare padding."""
        kept = self.folded[tokens].masked_fill(tokens.eq(EOS), EOS)
        kept = kept.gather(-1, kept.eq(PAD).byte().argsort(stable=True))
        return kept[..., : max(1, int(kept.ne(PAD).sum(-1).max()))]
