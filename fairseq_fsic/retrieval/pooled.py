"""What an export keeps in place of the caption memory: counts from which no caption can be read.

The captions are dealt into groups of similar ones. A group keeps its mean direction, and how many
of its captions have each n-gram, but only if several do. Repeats of a sentence count once, and so
do all the captions of one image.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.retrieval.cider import BUCKETS, LENGTH_SIGMA, ORDERS, bag_of, ngrams
from fairseq_fsic.retrieval.memory import RANK_OFFSET, CaptionMemory, CiderWeights, nearest
from fairseq_fsic.retrieval.space import unit
from fairseq_fsic.text.symbols import PAD

SHARED_BY = 3  # different captions, for a word or an n-gram to be kept
GROUP, LEAST_GROUP = 6, 5  # different captions in a group: as k-means starts, and at least
DEALS, ROUNDS = 3, 5  # the captions are dealt so many times, which evens out k-means' luck
REACH = 2  # an image's groups hold so many times the captions that the memory would retrieve
CONSENSUS = 0.1  # see `consensus_weight`
_GROUP_STEP = 2**40  # above every n-gram's hash


class PooledCaptions(CiderWeights):
    keys: Tensor  # [G, r] the groups' directions in `basis`
    sizes: Tensor  # [G] captions in each group
    lengths: Tensor  # [G] their mean length
    norms: Tensor  # [G, 4] the mean length of their vectors in CIDEr
    grams: Tensor  # [M, 4] the tokens of each n-gram that is kept, padded
    frequencies: Tensor  # [M] how many captions have it
    counts: Tensor  # [N, 3] a group, a row of `grams`, and how many captions of the group have it
    total: Tensor  # captions
    BUFFERS = (
        "keys",
        "basis",
        "folded",
        "sizes",
        "lengths",
        "norms",
        "grams",
        "frequencies",
        "counts",
        "total",
    )
    _sorted: tuple[Tensor, Tensor, Tensor] | None = None

    @classmethod
    def of(cls, memory: CaptionMemory) -> "PooledCaptions":
        pooled, tokens = cls(), memory.as_scored(memory.tokens)
        source = sources(tokens, memory.owners)
        keys, members = list[Tensor](), []
        for seed in range(DEALS):
            found, group = groups_of(memory.keys, source, seed)
            members.append(torch.where(group < 0, -1, group + sum(map(len, keys))))
            keys.append(found)
        pooled.keys, group = torch.cat(keys), torch.stack(members, 1)  # [N, DEALS]
        pooled.basis, pooled.folded = memory.basis, memory.folded
        pooled.total = torch.tensor(len(tokens))

        caption, gram, spelled = _distinct_grams(tokens)
        kept = _different(gram, source[caption], len(spelled)) >= SHARED_BY
        pooled.grams, pooled.frequencies = spelled[kept].int(), gram.bincount()[kept].int()
        caption, gram = caption[kept[gram]], (kept.cumsum(0) - 1)[gram[kept[gram]]]
        row, deal = group[caption].ge(0).nonzero().T
        caption, gram = caption[row], gram[row]
        cells, cell, counts = (group[caption, deal] * _GROUP_STEP + gram).unique(True, True, True)
        shared = _different(cell, source[caption], len(cells)) >= SHARED_BY
        table = torch.stack([cells // _GROUP_STEP, cells % _GROUP_STEP, counts], 1)
        pooled.counts = table[shared].int()

        bags = [bag_of(part[None], pooled.weights()) for part in tokens.split(4096)]
        measures = torch.cat([torch.cat([b.norms[0], b.lengths[0, :, None]], 1) for b in bags])
        row, deal = group.ge(0).nonzero().T
        pooled.sizes = group[row, deal].bincount(minlength=len(pooled.keys))
        sums = torch.zeros(len(pooled.keys), ORDERS + 1).index_add(
            0, group[row, deal], measures[row]
        )
        means = sums / pooled.sizes[:, None]
        pooled.norms, pooled.lengths = means[:, :ORDERS].contiguous(), means[:, ORDERS].contiguous()
        return pooled

    def inverse_frequencies(self) -> Tensor:
        counts = torch.zeros(BUCKETS, device=self.grams.device)
        counts.index_add_(0, self._hashes() % BUCKETS, self.frequencies.float())
        return (self.total / counts.clamp_min(1)).log()

    def cider_with_neighbours(self, candidates: Tensor, directions: Tensor, count: int) -> Tensor:
        """As the memory's, with each group standing for its captions: [B, K]."""
        if not len(self.counts):
            return torch.zeros(candidates.shape[:2], device=candidates.device)
        groups, ranks = self._nearest(directions, count)
        cells, having = self._cells()
        bag = bag_of(self.as_scored(candidates), self.weights())
        weights, merits = bag.weights * bag.occurrence.eq(1), []
        for one in groups.T:
            wanted = one[:, None, None, None] * _GROUP_STEP + bag.hashes
            slots = torch.searchsorted(cells, wanted).clamp_max(len(cells) - 1)
            dots = (weights * having[slots] * cells[slots].eq(wanted)).sum(3)
            cosines = dots / (bag.norms * (self.sizes[one, None] * self.norms[one])[:, None])
            gaps = bag.lengths - self.lengths[one, None]
            merits.append(10 * cosines.mean(2) * torch.exp(-gaps.square() / (2 * LENGTH_SIGMA**2)))
        return (torch.stack(merits, 2) * ranks[:, None]).sum(2) / ranks.sum(1, keepdim=True)

    def _nearest(self, directions: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each image's groups, and their weights."""
        wanted = DEALS * REACH * count // GROUP + 1
        groups = nearest(directions.float() @ self.basis, self.keys, wanted)
        sizes = self.sizes[groups] / DEALS
        before = sizes.cumsum(1) - sizes  # each group's rank among the captions
        return groups, sizes / (RANK_OFFSET + before + sizes / 2) * (before < REACH * count)

    def _cells(self) -> tuple[Tensor, Tensor]:
        """`counts` as sorted keys, each of a group and an n-gram's hash, and their values."""
        if self._sorted is None or self._sorted[2] is not self.counts:  # loaded or moved since
            group, gram, having = self.counts.long().T
            cells, order = (group * _GROUP_STEP + self._hashes()[gram]).sort()
            self._sorted = cells, having[order], self.counts
        return self._sorted[:2]

    def _hashes(self) -> Tensor:
        orders = self.grams.ne(PAD).sum(1, keepdim=True) - 1
        return ngrams(self.grams)[:, :, 0].gather(1, orders)[:, 0]


def consensus_weight(with_memory: float) -> float:
    """Some consensus makes up for the n-grams left out. More would drown the smaller merits."""
    return CONSENSUS * (1 + with_memory)


def sources(tokens: Tensor, owners: Tensor) -> Tensor:
    """A number for each caption [N, T]: the same for repeats, and for captions of one image."""
    text = tokens.unique(dim=0, return_inverse=True)[1]
    own = torch.cat([owners, torch.arange(len(owners), len(tokens))])
    first = torch.full_like(own, len(own)).scatter_reduce(0, text, own, "amin")
    return first[text]


def rare_tokens(tokens: Tensor, owners: Tensor, size: int) -> list[int]:
    """Those of a vocabulary that too few different captions [N, T] have."""
    source = sources(tokens, owners)[:, None].expand_as(tokens)
    rare = _different(tokens.long().flatten(), source.flatten(), size) < SHARED_BY
    return rare.nonzero()[:, 0].tolist()


def groups_of(directions: Tensor, source: Tensor, seed: int = 0) -> tuple[Tensor, Tensor]:
    """By k-means, the groups' directions and each caption's group; -1 if they are too few."""
    count = max(1, len(source.unique()) // GROUP)
    order = torch.randperm(len(directions), generator=torch.Generator().manual_seed(seed))
    keys = directions[order[:count]]
    for turn in range(ROUNDS + 1):
        group = torch.cat([nearest(part, keys, 1)[:, 0] for part in directions.split(4096)])
        large = _different(group, source, len(keys)) >= LEAST_GROUP
        keys = unit(torch.zeros_like(keys).index_add(0, group, directions))
        if turn < ROUNDS:  # the captions of a group that is too small join others
            keys = keys[large] if large.any() else keys[:1]
    return keys[large], (large.cumsum(0) - 1).masked_fill(~large, -1)[group]


def _different(items: Tensor, source: Tensor, count: int) -> Tensor:
    """For each of `count` items, from how many different sources it comes."""
    step = int(source.max()) + 1 if len(source) else 1
    return ((items * step + source).unique() // step).bincount(minlength=count)


def _distinct_grams(tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each n-gram of each caption, once: the caption, and its row in a table of n-grams [M, 4]."""
    hashes = ngrams(tokens)
    caption, order, start = hashes.ge(0).nonzero().T
    distinct, gram = hashes[caption, order, start].unique(return_inverse=True)
    one = torch.zeros_like(distinct).scatter(0, gram, torch.arange(len(gram)))
    windows = F.pad(tokens, (0, ORDERS - 1), value=PAD).unfold(1, ORDERS, 1)
    spelled = windows[caption[one], start[one]]
    spelled = spelled.masked_fill(torch.arange(ORDERS) > order[one, None], PAD)
    pairs = (caption * len(distinct) + gram).unique()
    return pairs // len(distinct), pairs % len(distinct), spelled
