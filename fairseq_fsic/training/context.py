"""Which of the tables' other columns tell something about an image's caption."""

from functools import lru_cache
from statistics import fmean

import numpy as np

from fairseq_fsic.common.entries import context_value
from fairseq_fsic.common.words import content_words, word_f1
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import some_of

LEAST_IMAGES, MOST_IMAGES = 5, 300
SHUFFLES, CHANCE = 999, 0.02
REPEATS = 0.9  # the Word F1 from which a column is the caption again
USEFUL = "it helps"


def useful_columns(data: PreparedData) -> list[str]:
    return [column for column, verdict in verdicts(data).items() if verdict == USEFUL]


@lru_cache(maxsize=8)
def verdicts(data: PreparedData) -> dict[str, str]:
    """For each column of the pairs, `USEFUL`, or why it is not."""
    pairs = some_of(data.split("train"), MOST_IMAGES).entries
    others = (
        data.parts["unpaired"].entries or data.parts["test"].entries + data.parts["valid"].entries
    )
    captions, found = [content_words(entry.captions[0]) for entry in pairs], {}
    for column in dict.fromkeys(column for entry in pairs for column in entry.context):
        values = [content_words(context_value(entry.context, column)) for entry in pairs]
        rows = [(value, caption) for value, caption in zip(values, captions, strict=True) if value]
        if others and not any(context_value(entry.context, column) for entry in others):
            found[column] = "the images to be captioned lack it"
        elif len(rows) < LEAST_IMAGES or "," in column:
            found[column] = "too few pairs have it" if "," not in column else "its name has a comma"
        elif fmean(word_f1(*row) for row in rows) > REPEATS:
            found[column] = "it repeats the caption"
        else:
            found[column] = USEFUL if _tells(*zip(*rows, strict=True)) else "it does not help"
    return found


def _tells(values: tuple[frozenset[str], ...], captions: tuple[frozenset[str], ...]) -> bool:
    """Does a value predict its caption better than it does when the values are shuffled?

    It may do so by its own words, as a title does, or by the captions of the other images with
    the most similar value, as a category does. An image's own caption never predicts itself.
    """

    def table(rows: tuple[frozenset[str], ...], columns: tuple[frozenset[str], ...]) -> np.ndarray:
        return np.array([[word_f1(row, column) for column in columns] for row in rows])

    shared, agree, alike = table(values, captions), table(captions, captions), table(values, values)
    np.fill_diagonal(alike, -1)
    nearest = (alike == alike.max(1, keepdims=True)) & (alike > 0)
    weights = nearest / nearest.sum(1, keepdims=True).clip(1)

    def fits(order: np.ndarray) -> tuple[float, float]:
        return shared[np.arange(len(order)), order].mean(), (weights * agree[order][:, order]).sum()

    generator, true = np.random.default_rng(0), np.array(fits(np.arange(len(values))))
    shuffled = np.array([fits(generator.permutation(len(values))) for _ in range(SHUFFLES)])
    return bool(((1 + (shuffled >= true - 1e-9).sum(0)) / (1 + SHUFFLES)).min() <= CHANCE)
