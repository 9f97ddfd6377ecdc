"""The words of a caption that few of the image's other candidates have."""

from collections import defaultdict
from collections.abc import Sequence

from fairseq_fsic.common.words import content_words, words

LEAST_TEXTS = 4
SUPPORT, SUPPORT_IF_EVEN = 0.3, 0.4  # short sentences have more in common


def doubtful_words(
    texts: Sequence[str], votes: Sequence[float], least: float
) -> list[tuple[str, ...]]:
    """For each text, in lower case. A model invents other things each time that it is asked."""
    if len(texts) < LEAST_TEXTS:
        return [()] * len(texts)
    support: dict[str, float] = defaultdict(float)
    for text, vote in zip(texts, votes, strict=True):
        for word in content_words(text):
            support[word] += vote

    def is_doubtful(word: str) -> bool:
        return any(support[part] < least * sum(votes) for part in content_words(word))

    return [tuple(filter(is_doubtful, dict.fromkeys(words(text)))) for text in texts]
