"""The tables of `fsic caption` and `fsic suggest`."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_fsic.captioners.base import Caption
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import format_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.tables import file_cell, format_table
from fairseq_fsic.text.fields import ONLY

TABLES = (".csv", ".json", ".jsonl")
_SCORES = ("log_probability", "agreement", "confidence")


@dataclass(frozen=True)
class CaptionedImage:
    image: str
    captions: list[Caption]  # the best first; none if the image cannot be read
    error: InputError | None = None
    row: dict[str, str] = field(default_factory=dict)  # its cells, if a table listed it
    fields: dict[str, list[Caption]] = field(default_factory=dict)  # of a model that has several

    def record(self, several: bool) -> dict[str, Any]:
        """As in the JSON that `caption` writes. A score that the model does not have is null."""
        record = {"image": self.image, **_record(self.captions, several)}
        record["unfamiliar"] = self.captions[0].unfamiliar
        if self.fields:
            record["fields"] = {f: _record(own, several) for f, own in self.fields.items() if own}
        return record


def write_table(out: Path, found: Sequence[CaptionedImage], several: bool, force: bool) -> None:
    """A row repeats its caption as `draft`, by which a reader knows the corrected ones."""
    read = [one for one in found if one.captions]
    if out.suffix.lower() == ".json":
        text = format_json([one.record(several) for one in read])
    elif out.suffix.lower() == ".jsonl":
        text = "".join(json.dumps(_metadata(one, out), ensure_ascii=False) + "\n" for one in read)
    else:
        text = _csv(found, several)
    outputs.write_output(out, text, force)


def _record(captions: list[Caption], several: bool) -> dict[str, Any]:
    each = [
        {"caption": c.text} | {n: getattr(c, n) for n in (*_SCORES, "doubtful")} for c in captions
    ]
    return each[0] | {"nbest": each} if several else each[0]


def _metadata(one: CaptionedImage, out: Path) -> dict[str, str]:
    """As in Hugging Face's image folders, whose names start from the table's folder."""
    record = {"file_name": Path(os.path.relpath(one.image, out.parent)).as_posix()}
    if not one.fields:
        return record | dict.fromkeys(("text", "draft"), one.captions[0].text)
    for name, own in one.fields.items():
        record |= dict.fromkeys((name, f"{name} draft"), own[0].text if own else "")
    return record


def _csv(found: Sequence[CaptionedImage], several: bool) -> str:
    """The columns of any table that listed the images come last, and its rows all stay."""
    names = list(dict.fromkeys(name for one in found for name in one.fields)) or [ONLY]
    own = ["image", *(name or "caption" for name in names)]
    for name in names:
        own += [
            f"{name} {column}".strip() for column in (*_SCORES, "unfamiliar", "draft", "accepted")
        ]
    taken = {name.casefold() for name in own}
    given = {c: f"given_{c}" if c.casefold() in taken else c for one in found for c in one.row}
    rows = []
    for one in found:
        fields = one.fields or {ONLY: one.captions}
        count = max(map(len, fields.values()))
        for rank in range(count if several and count else int(bool(count or one.row))):
            row: dict[str, Any] = {"image": file_cell(one.image)}
            for name, captions in fields.items():
                for caption in captions[rank : rank + 1]:
                    about = vars(caption) | {"draft": caption.text}
                    row |= {f"{name} {column}".strip(): value for column, value in about.items()}
                    row[name or "caption"] = caption.text
            rows.append([*map(row.get, own), *map(one.row.get, given)])
    return format_table([(*own, *given.values()), *rows], marked=True)
