"""How far captions agree: CIDEr-D on token ids, in batches on any device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.symbols import EOS, PAD

ORDERS = 4
LENGTH_SIGMA = 6.0
BUCKETS = 2**20  # n-grams share a table of this size for their frequencies
_PRIME, _BASE = 2**40 - 87, 1_000_003  # small enough that hashing never overflows int64


def ngrams(tokens: Tensor) -> Tensor:
    """[..., T] -> [..., 4, T]: a hash of the n-gram at each position, or -1 if there is none."""
    words = tokens.long().masked_fill(tokens.eq(PAD) | tokens.eq(EOS), -1)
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


class _Bag(NamedTuple):
    hashes: Tensor  # [B, K, 4, T]
    weights: Tensor  # [B, K, 4, T] squared inverse frequencies, 0 where there is no n-gram
    occurrence: Tensor  # [B, K, 4, T] 1 at an n-gram's first position, 2 at its second...
    norms: Tensor  # [B, K, 4]
    lengths: Tensor  # [B, K]


def _bag(tokens: Tensor, table: Tensor) -> _Bag:
    hashes = ngrams(tokens)
    weights = table[hashes % BUCKETS].float().square() * hashes.ge(0)
    same = hashes[..., None] == hashes[..., None, :]
    norms = (weights * same.sum(-1)).sum(-1).sqrt().clamp_min(1e-9)
    return _Bag(hashes, weights, same.tril().sum(-1), norms, hashes[:, :, 0].ge(0).sum(-1))


def agreement(candidates: Tensor, references: Tensor, table: Tensor) -> Tensor:
    """CIDEr-D of each candidate [B, K, T] against each reference [B, R, T'] alone: [B, K, R]."""
    ours, theirs = _bag(candidates, table), _bag(references, table)
    # Counting by binary search in the sorted references avoids a [B, K, R, 4, T, T'] tensor.
    haystack = theirs.hashes.sort().values  # [B, R, 4, T']
    needles = ours.hashes.transpose(1, 2).flatten(2)[:, None]  # [B, 1, 4, K * T]
    needles = needles.expand(-1, haystack.size(1), -1, -1).contiguous()
    counts = torch.searchsorted(haystack, needles, right=True, out_int32=True)
    counts -= torch.searchsorted(haystack, needles, out_int32=True)
    counts = counts.unflatten(3, candidates.shape[1:]).permute(0, 3, 1, 2, 4)  # [B, K, R, 4, T]
    clipped = counts * (ours.occurrence[:, :, None] <= counts)
    dots = (clipped * ours.weights[:, :, None]).sum(-1)
    cosines = dots / (ours.norms[:, :, None] * theirs.norms[:, None])
    gaps = ours.lengths[:, :, None] - theirs.lengths[:, None]
    return 10 * cosines.mean(-1) * torch.exp(-gaps.square() / (2 * LENGTH_SIGMA**2))
