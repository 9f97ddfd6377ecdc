"""CIDEr-D on token ids, in batches on any device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.text.symbols import PAD

ORDERS = 4
LENGTH_SIGMA = 6.0
BUCKETS = 2**20  # n-grams share a table of this size for their frequencies
_PRIME, _BASE = 2**40 - 87, 1_000_003  # small enough that hashing never overflows int64


def ngrams(tokens: Tensor) -> Tensor:
    """[..., T] -> [..., 4, T]: a hash of the n-gram at each position, or -1 if there is none.

    The end token counts as a word, so that stopping where no reference stops has a price.
    """
    words = tokens.long().masked_fill(tokens.eq(PAD), -1)
    hashes = [words]
    for n in range(1, ORDERS):
        following = F.pad(words, (0, n), value=-1)[..., n:]
        longer = (hashes[-1] * _BASE + following) % _PRIME
        hashes.append(longer.masked_fill(following < 0, -1))
    return torch.stack(hashes, -2)


def inverse_frequencies(tokens: Tensor) -> Tensor:
    """The table of log(captions / captions with the n-gram) for a corpus [N, T]."""
    counts = torch.zeros(BUCKETS, device=tokens.device)
    for chunk in tokens.split(8192):
        hashes = ngrams(chunk).sort().values
        first = hashes.ne(F.pad(hashes, (1, 0), value=-1)[..., :-1])
        counts += torch.bincount(hashes[first] % BUCKETS, minlength=BUCKETS)
    return (len(tokens) / counts.clamp_min(1)).log()


class Bag(NamedTuple):
    hashes: Tensor  # [B, K, 4, T]
    weights: Tensor  # [B, K, 4, T] squared inverse frequencies, 0 where there is no n-gram
    occurrence: Tensor  # [B, K, 4, T] 1 at an n-gram's first position, 2 at its second...
    norms: Tensor  # [B, K, 4]
    lengths: Tensor  # [B, K]


def bag_of(tokens: Tensor, table: Tensor) -> Bag:
    hashes = ngrams(tokens)
    weights = table[hashes % BUCKETS].float().square() * hashes.ge(0)
    # By sorting, as comparing all positions with each other is too much for a page of text.
    ordered, order = hashes.sort(stable=True)
    first, end = (torch.searchsorted(ordered, hashes, right=right) for right in (False, True))
    norms = (weights * (end - first)).sum(-1).sqrt().clamp_min(1e-9)
    return Bag(hashes, weights, order.argsort() - first + 1, norms, hashes[:, :, 0].ge(0).sum(-1))


def _counts(wanted: Tensor, among: Tensor) -> Tensor:
    """How often each hash [B, 4, N] occurs in each caption [B, 4, R, T]: [B, 4, N, R]."""
    ordered, size = wanted.sort().values, among.size(2)
    hashes = among.flatten(2)
    slots = torch.searchsorted(ordered, hashes).clamp_max(wanted.size(2) - 1)
    found = ordered.gather(2, slots).eq(hashes).float().view_as(among)
    counts = found.new_zeros(*among.shape[:3], wanted.size(2))
    counts.scatter_add_(3, slots.view_as(among), found)
    own = torch.searchsorted(ordered, wanted.contiguous())  # equal hashes share the first slot
    return counts.transpose(2, 3).gather(2, own[..., None].expand(-1, -1, -1, size))


def pairwise_cider(candidates: Tensor, references: Tensor, table: Tensor) -> Tensor:
    """CIDEr-D of each candidate [B, K, T] against each reference [B, R, T'] alone: [B, K, R]."""
    ours, theirs = bag_of(candidates, table), bag_of(references, table)
    counts = _counts(ours.hashes.transpose(1, 2).flatten(2), theirs.hashes.transpose(1, 2))
    counts = counts.unflatten(2, candidates.shape[1:])  # [B, 4, K, T, R]
    clipped = counts * (ours.occurrence.transpose(1, 2)[..., None] <= counts)
    # Not a matrix product, which autocast would round.
    dots = (clipped * ours.weights.transpose(1, 2)[..., None]).sum(3).permute(0, 2, 3, 1)
    cosines = dots / (ours.norms[:, :, None] * theirs.norms[:, None])
    gaps = ours.lengths[:, :, None] - theirs.lengths[:, None]
    return 10 * cosines.mean(-1) * torch.exp(-gaps.square() / (2 * LENGTH_SIGMA**2))
