"""Captions without training: look them up among the training captions."""

from statistics import fmean

import torch

from fairseq_fsic.common.words import content_words, word_f1
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.batching import fit_parts, stored_images
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.data.streams import some_of

CONSENSUS_OF, BLIND_IMAGES = 16, 200


def baseline_captions(data: PreparedData, split: Split) -> dict[str, list[str]]:
    """The nearest caption, the one among the nearest that agrees most with the others, and the
    one caption that suits the training images best."""
    fitted = fit_parts(data, SampleSettings(), "text" if text_is_useful(data) else "predicted")
    nearest, consensus = [], []
    for images in stored_images(data, split.rows):
        found = fitted.memory.look_up(fitted.space.directions(images), CONSENSUS_OF)
        nearest += found[:, 0].tolist()
        consensus += found[
            torch.arange(len(found)), fitted.memory.cider_with_each_other(found).argmax(1)
        ].tolist()
    return {
        "nearest": [data.vocabulary.decode(ids) for ids in nearest],
        "consensus": [data.vocabulary.decode(ids) for ids in consensus],
    } | ({"blind": [blind] * len(nearest)} if (blind := blind_caption(data)) else {})


def blind_caption(data: PreparedData) -> str | None:
    """The training caption with the highest Word F1 on the other training images."""
    entries = some_of(data.split("train"), BLIND_IMAGES).entries
    bags = [[content_words(text) for text in entry.captions[:5]] for entry in entries]

    def suits(image: int, number: int) -> float:
        others = (own for i, own in enumerate(bags) if i != image)
        return sum(fmean(word_f1(bags[image][number], bag) for bag in own) for own in others)

    places = [(image, number) for image, own in enumerate(bags) for number in range(len(own))]
    if not places:
        return None
    image, number = max(places, key=lambda place: suits(*place))
    return entries[image].captions[number]
