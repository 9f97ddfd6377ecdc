"""Phrases that a model writes far more often than the person does, which are seldom true."""

import re
from collections import Counter
from collections.abc import Sequence

from fairseq_fsic.common.words import content_words

LEAST_SHARE, LEAST_DRAFTS = 0.2, 4  # that have the phrase
TIMES = 3  # as often as the person's captions have it
LONGEST, MOST = 6, 3  # words in a phrase, and phrases


def overused_phrases(drafts: Sequence[str], captions: Sequence[str]) -> list[tuple[str, float]]:
    """Each with the fraction of the drafts that have it, the commonest first."""
    ours, theirs = _counts(drafts), _counts(captions)
    shares = {
        phrase: count / len(drafts)
        for phrase, count in ours.items()
        if count >= max(LEAST_DRAFTS, LEAST_SHARE * len(drafts))
        and count / len(drafts) > TIMES * (theirs[phrase] + 0.25) / (len(captions) + 1)
        and len(content_words(phrase)) > 1
    }
    found: list[tuple[str, float]] = []
    for phrase in sorted(shares, key=lambda one: (-round(shares[one], 1), -len(one))):
        if all(content_words(phrase).isdisjoint(content_words(other)) for other, _ in found):
            found.append((phrase, shares[phrase]))
    return found[:MOST] if captions else []


def _counts(texts: Sequence[str]) -> Counter[str]:
    def phrases(text: str) -> set[str]:
        runs = [part.split() for part in re.split(r"[^\w '’-]+", text.casefold())]
        spans = (
            (run, i, n) for run in runs for n in range(2, LONGEST + 1) for i in range(len(run))
        )
        return {" ".join(run[i : i + n]) for run, i, n in spans if i + n <= len(run)}

    return Counter(phrase for text in texts for phrase in phrases(text))
