"""An image with what is known about it."""

import posixpath
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_fsic.text.words import clean

_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # as we write one that is not UTF-8
# As pandas, R, databases and spreadsheets write them.
MISSING = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
MISSING |= {"#N/A", "#NV", "#NAME?", "#REF!", "#VALUE!", "#NULL!", "#NUM!", "#DIV/0!", "#ERROR!"}
Context = Mapping[str, object]  # what is known of an image, by column
MOST_CONTEXT = 300  # characters of a column that a model reads
SPLITS = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}


@dataclass
class Entry:
    name: str  # the file name, relative to the images' folder
    id: int | str  # as the user's file gives it; results carry it back
    captions: list[str] = field(default_factory=list)
    split: str | None = None  # if the user's file assigns one
    path: str | None = None  # where the image is, if anywhere
    digest: str | None = None  # of the file's bytes
    alias: int | str | None = None  # an id beside its name, by which results may call it
    context: dict[str, str] = field(default_factory=dict)  # the other columns of its table
    copy_of: str | None = None  # the digest of an earlier image that shows the same picture

    @property
    def picture(self) -> str:
        """Equal for an image and its copies."""
        return self.copy_of or self.digest or self.name


class Asked(dict[str, object]):
    """An image's context, with what else its captioner is told."""

    def __init__(
        self,
        context: Context,
        prompt: str = "",
        filled: Mapping[str, str] | None = None,
        false_parts: Sequence[Sequence[str]] = (),
    ) -> None:
        """`prompt` replaces the model's own. `filled` has the fields that need no writing, and
        `false_parts` what a judge found false in an earlier draft, each with the reason."""
        super().__init__(context)
        self.prompt, self.filled, self.false_parts = prompt, filled or {}, false_parts

    @classmethod
    def of(cls, context: Context) -> "Asked":
        return context if isinstance(context, Asked) else cls(context)


def file_key(name: str) -> str:
    """One spelling of a file name, for comparing names."""
    name = _ESCAPED_BYTE.sub(lambda found: chr(int(found[1], 16)), name.strip())
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def context_value(context: Mapping[str, object], column: str) -> str:
    """The start of a cell, on one line. It is empty if the cell is, or says that it is."""
    found = (
        v for name, v in context.items() if name.strip().casefold() == column.strip().casefold()
    )
    value = next((clean(str(v)) for v in found if v is not None), "")
    if len(value) > MOST_CONTEXT:
        value = value[:MOST_CONTEXT].rpartition(" ")[0] or value[:MOST_CONTEXT]
    return "" if value in MISSING else value
