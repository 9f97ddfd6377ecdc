"""Where captions go: tables, and files beside the images."""

import json
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from fairseq_fsic.captioner import Caption
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import create_bytes, encoded, format_json, write_text
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.embedded import embedded_caption, xmp_caption
from fairseq_fsic.readers.sidecars import TEXT, sidecar_places
from fairseq_fsic.readers.tables import file_cell, format_table
from fairseq_fsic.readers.xmp import with_description

log = logging.getLogger(__name__)

SCORES = ("log_probability", "agreement", "confidence")
TABLES = (".csv", ".json", ".jsonl")


@dataclass(frozen=True)
class CaptionedImage:
    image: str
    captions: list[Caption]  # the best first; none if the image cannot be read
    error: InputError | None = None
    row: dict[str, str] = field(default_factory=dict)  # its cells, if a table listed it

    def record(self, several: bool) -> dict[str, Any]:
        """As in the JSON that `caption` writes."""
        best = [
            {"caption": c.text} | {name: getattr(c, name) for name in (*SCORES, "doubtful")}
            for c in self.captions
        ]
        record = {"image": self.image, **best[0], "unfamiliar": self.captions[0].unfamiliar}
        return record | ({"nbest": best} if several else {})


def write_table(out: Path, found: list[CaptionedImage], several: bool, force: bool) -> None:
    """A row repeats its caption as `draft`, by which `prepare` knows the corrected ones."""
    if not (read := [one for one in found if one.captions]):
        return
    if out.suffix.lower() == ".json":
        text = format_json([one.record(several) for one in read])
    elif out.suffix.lower() == ".jsonl":
        text = "".join(json.dumps(_metadata(one, out), ensure_ascii=False) + "\n" for one in read)
    else:
        text = _csv(found, several)
    outputs.write_output(out, text, force)


def missing_sidecars(paths: list[Path], suffix: str) -> dict[Path, Path]:
    """Where each image's caption goes, for those that have none."""
    places = sidecar_places(paths, suffix)
    free = {path: own[0] for path, own in places.items() if not _is_captioned(path, own)}
    if len(free) < len(places):
        log.info("%d images keep the caption that they have.", len(places) - len(free))
    return free


def write_sidecar(image: Path, sidecar: Path, captions: list[Caption]) -> None:
    suffixes = TEXT if sidecar.suffix in TEXT else (sidecar.suffix,)
    rivals = [Path(f"{stem}{end}") for stem in (image, image.with_suffix("")) for end in suffixes]
    if _is_captioned(image, [sidecar, *rivals]):
        log.info("%s keeps the caption that it has got meanwhile.", image)
    elif sidecar.suffix.lower() == ".xmp":
        outputs.record_draft(captions[0].text, sidecar)
        packet = sidecar.read_bytes() if sidecar.exists() else b""
        write_text(sidecar, with_description(packet, captions[0].text))
    else:
        text = "".join(f"{one.text}\n" for one in captions)
        outputs.record_draft(text, sidecar)
        create_bytes(sidecar, encoded(text))


def _is_captioned(image: Path, sidecars: list[Path]) -> bool:
    """Programs prefer an XMP sidecar, so a draft there would hide a description in the image."""
    contents = [file.read_bytes() for file in sidecars if file.exists() and file.stat().st_size]
    if sidecars[0].suffix.lower() != ".xmp":
        return bool(contents)
    try:
        return any(map(xmp_caption, contents)) or bool(embedded_caption(image, "latin-1"))
    except ParseError:
        log.warning("%s is not valid XMP, and is left alone.", sidecars[0])
        return True


def _metadata(one: CaptionedImage, out: Path) -> dict[str, str]:
    """As in Hugging Face's image folders, whose names start from the table's folder."""
    name, text = Path(os.path.relpath(one.image, out.parent)).as_posix(), one.captions[0].text
    return {"file_name": name, "text": text, "draft": text}


def _csv(found: list[CaptionedImage], several: bool) -> str:
    """The columns of any table that listed the images come last, and its rows all stay."""
    own = ("image", "caption", *SCORES, "unfamiliar", "draft")
    given = {
        column: column if column.casefold() not in own else f"given_{column}"
        for one in found
        for column in one.row
    }
    rows = []
    for one in found:
        record: dict[str, Any] = one.record(several) if one.captions else {"image": one.image}
        for best in record.get("nbest", [{}]) if one.captions or one.row else ():
            row = record | best | {"draft": (record | best).get("caption")}
            row["image"] = file_cell(one.image)
            rows.append([*map(row.get, own), *map(one.row.get, given)])
    return format_table([(*own, *given.values()), *rows])
