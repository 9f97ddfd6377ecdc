"""Where captions go: tables, and files beside the images."""

import json
import logging
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from fairseq_fsic.captioner import Caption
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import format_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.folders import is_image_name
from fairseq_fsic.readers.sidecars import TEXT, match_sidecars
from fairseq_fsic.readers.tables import format_table

log = logging.getLogger(__name__)

SCORES = ("log_probability", "agreement", "confidence")
TABLES = (".csv", ".json", ".jsonl")
_XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:Iptc4xmpCore="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/">
<dc:description>{0}</dc:description>
<Iptc4xmpCore:AltTextAccessibility>{0}</Iptc4xmpCore:AltTextAccessibility>
</rdf:Description>
</rdf:RDF>
</x:xmpmeta>
"""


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
    places, having = sidecar_places(paths, suffix)
    if having:
        log.info("%d images keep the sidecar that they have.", len(having))
    return {path: place for path, place in places.items() if path not in having}


def sidecar_places(paths: list[Path], suffix: str) -> tuple[dict[Path, Path], set[Path]]:
    """Where each image's would go, and the images that have one already.

    x.jpg and x.png in one folder get x.jpg.txt and x.png.txt.
    """
    folders = {path.parent for path in paths}
    files = [file for folder in folders for file in folder.glob("*") if file.is_file()]
    matched = match_sidecars(paths, files, _rivals(suffix)).items()
    having = {image for text, images in matched if text.stat().st_size for image in images}
    stems = Counter(
        str(file.with_suffix("")).casefold() for file in files if is_image_name(file.name)
    )

    def place(path: Path) -> Path:
        shared = stems[str(path.with_suffix("")).casefold()] > 1
        return Path(f"{path}{suffix}") if shared else path.with_suffix(suffix)

    return {path: place(path) for path in paths}, having


def write_sidecar(image: Path, sidecar: Path, captions: list[Caption]) -> None:
    stems = (image, image.with_suffix(""))
    others = (Path(f"{stem}{suffix}") for stem in stems for suffix in _rivals(sidecar.suffix))
    taken = any(file.exists() and file.stat().st_size for file in others)
    text = (
        _xmp(captions[0].text)
        if sidecar.suffix == ".xmp"
        else "".join(f"{one.text}\n" for one in captions)
    )
    if taken or not outputs.create_output(sidecar, text):
        log.info("%s keeps the sidecar that it has got meanwhile.", image)


def _rivals(suffix: str) -> tuple[str, ...]:
    """The suffixes of sidecars that serve the same purpose."""
    return TEXT if suffix in TEXT else (suffix,)


def _xmp(caption: str) -> str:
    text = escape(re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", "", caption))  # XML cannot hold these
    return _XMP.format(f'<rdf:Alt><rdf:li xml:lang="x-default">{text}</rdf:li></rdf:Alt>')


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
            rows.append([*map(row.get, own), *map(one.row.get, given)])
    return format_table([(*own, *given.values()), *rows])
