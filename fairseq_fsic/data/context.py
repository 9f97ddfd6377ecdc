"""Which of the tables' other columns a model reads."""

from collections.abc import Sequence
from statistics import fmean

from fairseq_fsic.common.entries import Entry, context_value
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import listed
from fairseq_fsic.text.words import content_words, word_f1

MOST_IMAGES = 300  # by which a column is judged
LONG = 200  # characters, on average
REPEATS = 0.9  # the Word F1 from which a column is the caption again


def choose_columns(pairs: Sequence[Entry], others: Sequence[Entry]) -> dict[str, str | None]:
    """For each column of the pairs, why it is not read, or None. `others` are to be captioned."""
    pairs = (pairs or others)[:: 1 + len(pairs or others) // MOST_IMAGES]  # a tutor needs no pairs
    columns = dict.fromkeys(column for entry in pairs for column in entry.context)
    return {column: _objection(column, pairs, others) for column in columns}


def require_columns(asked: str, entries: Sequence[Entry]) -> list[str]:
    """The columns in a list such as "title,place"."""
    columns = listed(asked)
    for column in columns:
        if not any(context_value(entry.context, column) for entry in entries):
            known = ", ".join(dict.fromkeys(name for entry in entries for name in entry.context))
            raise InputError(
                f"--context: the pairs have no column {column!r}, only: {known or 'none'}"
            )
    return columns


def _objection(column: str, pairs: Sequence[Entry], others: Sequence[Entry]) -> str | None:
    rows = [(v, "".join(e.captions[:1])) for e in pairs if (v := context_value(e.context, column))]
    values = [value for value, _ in rows]
    overlaps = [word_f1(content_words(value), content_words(caption)) for value, caption in rows]
    if not rows:
        return "it is empty"
    if others and not any(context_value(entry.context, column) for entry in others):
        return "the images to be captioned lack it"
    if "," in column:
        return "its name has a comma"
    if fmean(overlaps) > REPEATS:
        return "it repeats the caption"
    if fmean(map(len, values)) > LONG:
        return "it is long"
    if all(map(_is_code, values)) and len(set(values)) == len(values) and not any(overlaps):
        return "it holds ids or addresses, which no caption uses"
    return None


def _is_code(value: str) -> bool:
    return " " not in value and any(c.isdigit() or c in "/@" for c in value)
