"""Choosing the part of a large corpus that is worth embedding.

A random sample is embedded, which shows how near each of its captions comes to the user's images.
That nearness is then credited to the captions' words, and the words rank the rest.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from fairseq_fsic.data.words import words
from fairseq_fsic.preparation.alignment import centred

SAMPLE_SHARE, MOST_IMAGES = 0.2, 1000
NEAREST = 5  # images by which a caption is judged
DOUBT = 3  # a word counts as if it had also been seen in so many average captions


def most_relevant(
    captions: list[str], count: int, images: np.ndarray, embed: Callable[[list[str]], np.ndarray]
) -> set[str]:
    """`count` of these distinct captions, for images with the features [N, D]."""
    sample = random.Random(0).sample(captions, max(1, int(SAMPLE_SHARE * count)))
    # The images are not centred: what they have in common is the very thing to look for.
    cosines = centred(embed(sample)) @ (images / np.linalg.norm(images, axis=1, keepdims=True)).T
    nearness = np.sort(cosines, 1)[:, -NEAREST:].mean(1)
    credit, seen = defaultdict[str, float](float), Counter[str]()
    for caption, value in zip(sample, nearness - nearness.mean(), strict=True):
        for word in set(words(caption)):
            credit[word] += value
            seen[word] += 1
    worth = {word: credit[word] / (seen[word] + DOUBT) for word in seen}

    def promise(caption: str) -> float:
        own = set(words(caption))
        return sum(worth.get(word, 0.0) for word in own) / max(1, len(own))

    return set(sorted(captions, key=promise, reverse=True)[:count])
