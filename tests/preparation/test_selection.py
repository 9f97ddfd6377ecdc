import random
from collections import Counter

import numpy as np
import pytest

from fairseq_fsic.data.selection import most_relevant

OURS, OTHERS = ["dog", "cat", "boy", "girl"], ["river", "road", "farm", "roof", "ship", "bridge"]
SUBJECTS = OURS + OTHERS
STYLES = {"sentence": "A {} is {} .", "label": "photo of {} {}"}


def write(subjects, style, count, seed=0):
    draw = random.Random(seed)
    return [
        STYLES[style].format(subjects[i % len(subjects)], f"w{draw.randrange(200)} w{i % 97}")
        for i in range(count)
    ]


def subject(caption):
    return next(word for word in caption.split() if word in SUBJECTS)


def embed(captions):
    noise = np.random.default_rng(0).normal(0, 0.05, (len(captions), len(SUBJECTS)))
    return np.eye(len(SUBJECTS))[[SUBJECTS.index(subject(one)) for one in captions]] + noise


IMAGES = embed(OURS * 25)


def keep(corpus, count, paired=(), images=IMAGES):
    embedded = []

    def counted(captions):
        embedded.extend(captions)
        return embed(captions)

    kept = most_relevant(list(dict.fromkeys(corpus)), count, images, counted, paired)
    assert len(kept) == count and kept <= set(corpus) and len(embedded) <= max(1, count / 5)
    return kept


@pytest.mark.parametrize("paired", [[], write(OURS, "sentence", 40), write(OURS, "label", 40)])
def test_the_subject_counts_before_the_style(paired):
    kept = keep(write(OURS, "sentence", 500, 1) + write(OTHERS, "label", 1500), 450, paired)
    assert np.mean([subject(one) in OURS for one in kept]) > 0.95


@pytest.mark.parametrize("style", STYLES)
def test_among_captions_of_the_right_subjects_the_pairs_style_wins(style):
    wanted, (other,) = write(OURS, style, 500, 1), STYLES.keys() - {style}
    kept = keep(wanted + write(OURS, other, 1500), 450, write(OURS, style, 40, 2))
    assert len(kept & set(wanted)) > 0.95 * 450


def test_pairs_of_one_subject_do_not_crowd_out_the_other_images():
    kept = keep(write(OURS, "sentence", 4000), 500, write(["dog"], "sentence", 40))
    assert max(Counter(map(subject, kept)).values()) <= 0.6 * 500


@pytest.mark.parametrize("images", [IMAGES[:1], np.ones((3, len(SUBJECTS)))])
@pytest.mark.parametrize("count", [1, 7])
def test_the_smallest_inputs_still_give_the_count(images, count):
    keep(write(OURS, "label", 8), count, write(OURS, "label", 1), images)
