"""Choosing the part of a large corpus that is worth embedding.

A random sample is embedded, which shows how near each of its captions comes to the user's images,
and to which kind of them. That is credited to the captions' words, and the words judge the rest.
A classifier then learns what sets the pairs and the best captions so far apart, which finds their
style as well as their subjects. Captions beyond twice a kind's share count for less, or the
classifier would settle on one subject.
"""

import random
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.data.alignment import centred
from fairseq_fsic.models.uncertainty import most_covering

SAMPLE_SHARE, MOST_IMAGES = 0.2, 1000
NEAREST = 5  # images by which a caption is judged
DOUBT = 3  # a word counts as if it had also been seen in so many average captions
KINDS, LEEWAY = 8, 2  # of images; a kind's captions may be so many times its share
SURPLUS = 1.5  # deviations of score that a caption loses if its kind has had its share
STUDIED = 30_000  # captions that the classifier learns from, at most
ROUNDS, STEPS, DECAY, PAIR_WEIGHT = 6, 40, 0.03, 20
BLOCK = 50_000  # captions at a time

# Letter case and punctuation stay, as they tell one source from another.
_TOKEN = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hangul}\p{M}\d]+|\S")


class _Bags:
    """Each caption's distinct words and pairs of words, as numbers. Unknown ones are 0."""

    def __init__(self, captions: Sequence[str], known: dict[object, int], learn: bool) -> None:
        ids, sizes = [], []
        for tokens in map(_TOKEN.findall, captions):
            grams = dict.fromkeys([*tokens, *pairwise(["", *tokens, ""])])
            if learn:
                ids += [known.setdefault(gram, len(known)) for gram in grams]
            else:
                ids += [known.get(gram, 0) for gram in grams]
            sizes.append(len(grams))
        self.ids, self.sizes = torch.tensor(ids, dtype=torch.long), torch.tensor(sizes)
        self.owner, self.known = torch.repeat_interleave(self.sizes), known

    def sums(self, of_words: Tensor) -> Tensor:
        """[V, K] -> [N, K]"""
        return F.embedding_bag(self.ids, of_words, self.sizes.cumsum(0) - self.sizes, mode="sum")

    def credits(self, of_captions: Tensor) -> Tensor:
        """[N, K] -> [V, K]"""
        total = of_captions.new_zeros(len(self.known), of_captions.size(1))
        return total.index_add_(0, self.ids, of_captions[self.owner])


def most_relevant(
    captions: list[str],
    count: int,
    images: np.ndarray,
    embed: Callable[[list[str]], np.ndarray],
    paired: Sequence[str] = (),
) -> set[str]:
    """`count` of these distinct captions, for images with the features [N, D]."""
    embedded = max(1, int(SAMPLE_SHARE * count))
    studied = random.Random(0).sample(captions, min(len(captions), max(STUDIED, embedded)))
    paired = paired[:: -(-len(paired) // 1000) or 1]
    known: dict[object, int] = {None: 0}
    bags = _Bags([*studied, *paired], known, learn=True)
    measured, shares = _measure(embed(studied[:embedded]), images)
    sample = _Bags(studied[:embedded], known, learn=False)
    worth = sample.credits(measured) / (sample.credits(torch.ones(embedded, 1)) + DOUBT)

    def nearness_and_kind(some: _Bags) -> tuple[Tensor, Tensor]:
        guess = some.sums(worth) / some.sizes[:, None]
        return guess[:, 0], guess[:, 1:].argmax(1)

    near, kind = nearness_and_kind(bags)
    size, spread = len(studied), near.std().clamp_min(1e-9)
    # Whatever its style, a caption loses by being further off than the pairs are.
    enough = near[size:].quantile(0.1) if paired else near.median()

    def promise(style: Tensor, near: Tensor) -> Tensor:
        return style + 2 * (near - enough).clamp_max(0) / spread

    score, wanted = near / spread, max(1, count * size // len(captions))
    for _ in range(ROUNDS):
        good = torch.zeros(len(near))
        good[_best(score[:size], kind[:size], shares, wanted)], good[size:] = 1, PAIR_WEIGHT
        weights = _classifier(bags, good)
        score = promise(bags.sums(weights)[:, 0], near)

    scores, kinds = [], []
    for start in range(0, len(captions), BLOCK):
        some = _Bags(captions[start : start + BLOCK], known, learn=False)
        near, kind = nearness_and_kind(some)
        scores.append(promise(some.sums(weights)[:, 0], near))
        kinds.append(kind)
    return {captions[i] for i in _best(torch.cat(scores), torch.cat(kinds), shares, count).tolist()}


def _measure(texts: np.ndarray, images: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each text's nearness to the images and to each kind of them, and the kinds' shares."""
    directions, apart = (torch.tensor(centred(x)).float() for x in (texts, images))
    # Not centred here: what the images have in common is the very thing to look for.
    cosines = directions @ F.normalize(torch.tensor(images).float()).T
    nearness = cosines.topk(min(NEAREST, len(images))).values.mean(1, keepdim=True)
    typical = apart[most_covering(apart, apart[:0], min(KINDS, len(apart)))]
    members = F.one_hot((apart @ typical.T).argmax(1), len(typical)).float()
    measured = torch.cat([nearness, directions @ F.normalize(members.T @ apart).T], 1)
    return measured - measured.mean(0), members.mean(0)


def _best(scores: Tensor, kinds: Tensor, shares: Tensor, count: int) -> Tensor:
    """The rows with the highest scores. Those of a kind that has had its fill lose some."""
    order, scores = scores.argsort(descending=True, stable=True), scores.clone()
    for kind, share in enumerate(shares.tolist()):
        scores[order[kinds[order] == kind][round(LEEWAY * share * count) :]] -= SURPLUS
    return scores.argsort(descending=True, stable=True)[:count]


def _classifier(bags: _Bags, good: Tensor) -> Tensor:
    """Logistic regression of the captions with a weight against the rest, by Adagrad: [V, 1].

    It is scaled so that its scores have a deviation of 1.
    """
    is_good, bad = good.gt(0).float()[:, None], good.eq(0).float()
    counts = (good / good.sum() + bad / bad.sum().clamp_min(1))[:, None]
    weights, squares = torch.zeros(2, len(bags.known), 1)
    for _ in range(STEPS):
        gradient = bags.credits(counts * (bags.sums(weights).sigmoid() - is_good)) + DECAY * weights
        weights -= 0.3 * gradient / squares.addcmul_(gradient, gradient).add(1e-8).sqrt()
    return weights / bags.sums(weights).std().clamp_min(1e-9)
