"""Which of a person's captions a tutor is shown, and on which it is tried."""

from collections.abc import Sequence
from statistics import fmean

from fairseq_fsic.project.drafts import agreed_to
from fairseq_fsic.project.items import Cell, Item
from fairseq_fsic.project.models import Agreement
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import CAPTIONED, EXAMPLES
from fairseq_fsic.text.words import clean, content_words, word_f1, words

MOST_READ, MOST_JUDGED = 2000, 300  # that give the form; among which the varied ones are sought
MOST_TEXTS = 60  # examples that are shown as text
CORRECTIONS = 8  # the latest that are shown, at most
TRIAL = 8  # images


def examples_of(project: Project, agreement: Agreement) -> list[Item]:
    """With the latest ones, however many there are."""
    found = project.store.items(EXAMPLES, order=f"place % 4294967296 LIMIT {MOST_READ}")
    found += project.store.items(EXAMPLES, order=f"version DESC LIMIT {4 * CORRECTIONS}")
    return agreed_to(project, agreement, list({item.id: item for item in found}.values()))


def trial_items(project: Project, agreement: Agreement) -> list[Item]:
    """Validation images, or else a third of the examples, which it then does not see."""
    valid = project.store.items(f"{CAPTIONED} AND split = 'valid'", order="place")
    if valid := one_each(agreed_to(project, agreement, valid)):
        return valid[:TRIAL]
    examples = [i for i in one_each(examples_of(project, agreement)) if not i.photo.missing]
    # The person's own come first, so that the trial stays the same as drafts are reviewed.
    own = [item for item in examples if not any(cell.drafts for cell in item.cells.values())]
    if len(own) >= 3:
        examples = own
    return sorted(examples, key=is_correction)[: min(TRIAL, len(examples) // 3)]


def latest_corrections(items: Sequence[Item]) -> list[Item]:
    return sorted(filter(is_correction, items), key=lambda item: -item.version)[:CORRECTIONS]


def one_each(items: Sequence[Item]) -> list[Item]:
    """The first of each photograph."""
    found: dict[int, Item] = {}
    for item in items:
        found.setdefault(item.photo.id, item)
    return list(found.values())


def varied(items: Sequence[Item], fields: list[str]) -> list[Item]:
    """The most typical first, and then each the one least like those before it.

    The same examples serve every image: a tutor copies the details of similar ones.
    """
    pool = one_each(items)[:MOST_JUDGED]
    bags = [content_words(" ".join(item.texts(fields).values())) for item in pool]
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


def within_budget(texts: Sequence[str], most: float) -> list[str]:
    """The first ones, so that a server with a small context still has room for the images."""
    kept, count = list[str](), 0
    for text in texts[:MOST_TEXTS]:
        if (count := count + len(words(text))) <= most or not kept:
            kept.append(text)
    return kept


def is_correction(item: Item) -> bool:
    return any(map(is_corrected, item.cells.values()))


def is_corrected(cell: Cell) -> bool:
    return bool(cell.texts and cell.draft) and clean(cell.draft) != clean(cell.text)
