"""What CIDEr hides: collapse, repetition and broken endings."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from fairseq_fsic.values.words import words


def diagnose(captions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The mean length in words, and percentages of the captions."""
    ours = [tuple(words(caption)) for caption in captions]
    theirs = [words(text) for texts in references for text in texts]
    used = Counter(word for text in theirs for word in text)
    final = {text[-1] for text in theirs if text}
    # A common word that ends no reference, such as "a" or "with", in whatever language.
    dangling = {word for word, count in used.items() if count >= 20 and word not in final}
    return {
        "length": fmean(map(len, ours)),
        "distinct": 100 * len(set(ours)) / len(ours),
        "commonest": 100 * max(Counter(ours).values()) / len(ours),
        "repetitive": 100 * fmean(map(_repeats, ours)),
        "unfinished": 100 * fmean(not text or text[-1] in dangling for text in ours),
    }


def warnings_about(measures: dict[str, float], images: int) -> list[str]:
    found = []
    if images >= 10 and (measures["commonest"] > 30 or measures["distinct"] < 10):
        found.append(
            f"Collapse: {measures['distinct']:.0f}% of the captions are distinct, and one of them "
            f"is given to {measures['commonest']:.0f}% of the images."
        )
    if measures["repetitive"] > 10:
        found.append(f"Repetition: {measures['repetitive']:.0f}% of the captions repeat a phrase.")
    if measures["unfinished"] > 10:
        found.append(f"Endings: {measures['unfinished']:.0f}% of the captions stop mid-phrase.")
    return found


def _repeats(text: tuple[str, ...]) -> bool:
    triples = [text[i : i + 3] for i in range(len(text) - 2)]
    return len(set(triples)) < len(triples) or any(a == b == c for a, b, c in triples)
