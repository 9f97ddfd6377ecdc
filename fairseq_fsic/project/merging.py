"""Merging a row that comes back from a file with the project's own, given what the file had before.

For each cell: if the file's is unchanged, ours stays. If ours is unchanged, the file's is taken.
If both have changed, both stay, and the person is asked.
"""

import json
from collections.abc import Container, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from fairseq_fsic.project.items import Cell, Item, same_texts
from fairseq_fsic.project.respelling import corrected
from fairseq_fsic.text.words import words

Texts = list[str]


class Snapshot(NamedTuple):
    """What a row of a file says. A field or a column that the file lacks is absent."""

    image: str
    texts: dict[str, Texts]  # a person's, by field
    drafts: dict[str, str]
    columns: dict[str, str]
    other_versions: dict[str, list[Texts]]

    def serialized(self) -> str:
        return json.dumps(self, sort_keys=True)

    @classmethod
    def parse(cls, serialized: str) -> "Snapshot":
        return cls(*json.loads(serialized))

    @property
    def content(self) -> tuple[str, ...]:
        """Its texts and drafts, in whichever fields."""
        own = (text for texts in self.texts.values() for text in texts)
        return (*sorted(own), *sorted(self.drafts.values()))

    def likeness(self, other: "Snapshot") -> float:
        """The share of their words that both have."""
        ours, theirs = (
            {*words(" ".join([*s.content, *s.columns.values()]))} for s in (self, other)
        )
        return len(ours & theirs) / (len(ours | theirs) or 1)


NOTHING_SAID = Snapshot("", {}, {}, {}, {})


def merge_texts(cell: Cell, theirs: Texts, base: Texts, taken: Sequence[Texts] = ()) -> None:
    """`taken` are the texts that have come from copies of the same row before."""
    if any(same_texts(theirs, known) for known in (base, *taken)):
        return
    # If the file's version was in dispute, the person has now withdrawn it.
    cell.other_versions = [version for version in cell.other_versions if version != base]
    if same_texts(theirs, cell.texts):
        return
    if not cell.texts or same_texts(cell.texts, base):
        cell.write(theirs)
    elif theirs and cell.texts in taken:
        earlier = cell.texts
        cell.write(theirs)
        is_new = {*words(" ".join(theirs))} - {*words(" ".join([*earlier, *base]))}
        # With no new word, it may be the earlier of the two.
        if not is_new or _ratio(theirs, earlier) <= _ratio(theirs, base):
            cell.dispute(earlier)
    else:
        cell.dispute(theirs)


def merge_columns(
    item: Item, theirs: dict[str, str], base: dict[str, str], unread: Container[str] = ()
) -> None:
    """The later change wins, and the history keeps the other. No model reads the `unread` ones."""
    for name, text in theirs.items():
        if corrected(base.get(name, ""), text) != base.get(name, ""):
            item.set_column(name, corrected(item.columns.get(name, ""), text), name not in unread)


def _ratio(first: Texts, second: Texts) -> float:
    return SequenceMatcher(None, words(" ".join(first)), words(" ".join(second))).ratio()
