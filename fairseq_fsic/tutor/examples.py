"""Which of a person's captions a tutor is shown."""

from collections.abc import Sequence
from statistics import fmean

from fairseq_fsic.common.words import clean, content_words, word_f1, words
from fairseq_fsic.project.store import Item

MOST_JUDGED = 300  # among which the varied ones are sought
MOST_TEXTS, MOST_WORDS = 60, 1000  # of the examples that are shown as text, in all
CORRECTIONS, CORRECTION_WORDS = 8, 500  # the latest that are shown, at most


def varied(items: Sequence[Item]) -> list[Item]:
    """The most typical first, and then each the one least like those before it.

    The same examples serve every image: a tutor copies the details of similar ones.
    """
    one_each = list({item.name: item for item in reversed(items)}.values())[::-1]
    pool = sorted(one_each, key=lambda item: item.place % 2**32)[:MOST_JUDGED]
    bags = [content_words(item.caption or "") for item in pool]
    alike = [[word_f1(a, b) for b in bags] for a in bags]
    typical = [fmean(row) for row in alike]
    order: list[int] = []
    nearest, left = [0.0] * len(pool), set(range(len(pool)))
    while left and len(order) < MOST_TEXTS + 4:
        # Being typical counts too, or the oddest captions would come first.
        order.append(best := min(left, key=lambda i: (nearest[i] - 2 * typical[i], i)))
        left.remove(best)
        nearest = list(map(max, nearest, alike[best]))
    return [pool[i] for i in order]


def within_budget(texts: Sequence[str], most: int = MOST_WORDS) -> list[str]:
    """The first ones, so that a server with a small context still has room for the images."""
    kept, count = [], 0
    for text in texts[:MOST_TEXTS]:
        if (count := count + len(words(text))) <= most:
            kept.append(text)
    return kept


def corrections(items: Sequence[Item]) -> list[Item]:
    """The latest items whose draft the person changed."""
    changed = (i for i in items if i.draft and clean(i.draft) != clean(i.caption or ""))
    return sorted(changed, key=lambda item: -item.version)[:CORRECTIONS]
