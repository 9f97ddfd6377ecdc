"""Phrases that a model writes far more often than the person does, which are seldom true."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby

from fairseq_fsic.text.words import content_words

LEAST_SHARE, LEAST_DRAFTS = 0.2, 4  # that have the phrase
TIMES = 3  # as often as the person's captions have it
LONGEST, MOST = 6, 3  # words in a phrase, and phrases


def overused_phrases(drafts: Sequence[str], captions: Sequence[str]) -> list[tuple[str, float]]:
    """Each with the fraction of the drafts that have it, the commonest first."""
    least = max(LEAST_DRAFTS, LEAST_SHARE * len(drafts))
    words = Counter(word for draft in drafts for word in set(chain(*_runs(draft))))
    common = {word for word, count in words.items() if count >= least}  # no other is in a phrase
    ours, theirs = _counts(drafts, common), _counts(captions, common)
    shares = {
        phrase: count / len(drafts)
        for phrase, count in ours.items()
        if count >= least
        and count / len(drafts) > TIMES * (theirs[phrase] + 0.25) / (len(captions) + 1)
        and len(content_words(phrase)) > 1
    }
    found: list[tuple[str, float]] = []
    for phrase in sorted(shares, key=lambda one: (-round(shares[one], 1), -len(one))):
        if all(content_words(phrase).isdisjoint(content_words(other)) for other, _ in found):
            found.append((phrase, shares[phrase]))
    return found[:MOST] if captions else []


def _runs(text: str) -> list[list[str]]:
    """The words between one punctuation mark and the next."""
    return [part.split() for part in re.split(r"[^\w '’-]+", text.casefold())]


def _counts(texts: Sequence[str], words: set[str]) -> Counter[str]:
    """How many texts have each phrase that is made of these words."""

    def phrases(text: str) -> set[str]:
        parts = (part for run in _runs(text) for part in groupby(run, words.__contains__))
        runs = [list(run) for wanted, run in parts if wanted]
        spans = (
            (run, i, n) for run in runs for n in range(2, LONGEST + 1) for i in range(len(run))
        )
        return {" ".join(run[i : i + n]) for run, i, n in spans if i + n <= len(run)}

    return Counter(phrase for text in texts for phrase in phrases(text))
