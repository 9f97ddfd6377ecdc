"""A scorer that checks each word against the image, with the encoder's text side.

A whole caption's embedding hardly notices one wrong noun. Words also recur, so they cost less.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from fairseq_fsic.common.words import content_words, words
from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidates
from fairseq_fsic.retrieval.space import FeatureSpace

NEUTRAL = 0.5  # a word with less support costs its caption something
WORDS = 10  # in a usual sentence
RECURRING = 3  # candidates, or a tenth of them if that is fewer
Support = dict[str, float]  # by word; in standard deviations of an unrelated image's


@dataclass(frozen=True)
class Grounded:
    embed: Callable[[list[str]], Tensor]  # words as unit vectors [N, D]
    space: FeatureSpace

    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        return [
            [
                math.fsum(own[word] - NEUTRAL for word in own.keys() & words(one.text)) / WORDS
                for one in image
            ]
            for image, own in zip(candidates, self.support(images, candidates), strict=True)
        ]

    def support(self, images: Images, candidates: Candidates) -> list[Support]:
        """For the content words that recur. The others are most of the work, and seldom chosen."""
        found = []
        for direction, image in zip(self.space.directions(images).cpu(), candidates, strict=True):
            counts = Counter(word for one in image for word in {*words(one.text)})
            least = min(RECURRING, math.ceil(len(image) / 10))
            spelled = sorted(w for w, n in counts.items() if n >= least and content_words(w))
            cosines = self.embed(spelled).mul(direction).sum(1).tolist() if spelled else []
            scale = math.sqrt(len(direction))
            found.append({w: scale * cosine for w, cosine in zip(spelled, cosines, strict=True)})
        return found
