"""The score by which candidates, checkpoints and recipes are chosen, for each kind of caption."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fairseq_fsic.evaluation.intervals import Interval, bootstrap
from fairseq_fsic.evaluation.scores import cider_by_image, word_f1_by_image
from fairseq_fsic.text.form import separator_of, split_tags

References = Sequence[Sequence[str]]


class Measure(NamedTuple):
    name: str
    key: str  # in training's log
    by_image: Callable[[Sequence[str], References], np.ndarray]

    def __call__(self, captions: Sequence[str], references: References) -> Interval:
        return bootstrap(self.by_image(captions, references)[None])


CIDER = Measure("CIDEr", "cider", cider_by_image)
WORD_F1 = Measure("Word F1", "word_f1", word_f1_by_image)
MEASURES = (CIDER, WORD_F1)


def measure_for(kind: str) -> Measure:
    """CIDEr's penalty for a length that is off by six words makes sense only for a sentence."""
    return CIDER if kind == "sentence" else WORD_F1


def tag_scores(captions: Sequence[str], references: References) -> dict[str, float]:
    """Means over the images. An image's true tags are those of all its references."""
    separator = separator_of([text for own in references for text in own])
    pairs = [
        (
            {*split_tags(ours.lower(), separator)},
            {*split_tags("\n".join(theirs).lower(), separator)},
        )
        for ours, theirs in zip(captions, references, strict=True)
    ]
    return {
        "tag_precision": 100 * fmean(len(a & b) / (len(a) or 1) for a, b in pairs),
        "tag_recall": 100 * fmean(len(a & b) / (len(b) or 1) for a, b in pairs),
    }
