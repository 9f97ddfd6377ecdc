"""Writing captions beside their images, without losing what a person wrote there."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import ParseError

from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import create_bytes, encoded, write_bytes, write_text
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers import xmp
from fairseq_fsic.readers.embedded import embedded_caption, embedded_values
from fairseq_fsic.readers.sidecars import TEXT
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.words import clean

log = logging.getLogger(__name__)

Outcome = Literal["written", "current", "removed", "kept", "nothing"]
_CAPTIONS = (xmp.DESCRIPTION, xmp.ALT_TEXT, xmp.EXTENDED)


class SidecarWriter:
    """A text file holds the first field. An XMP file holds each, in IPTC's place for it."""

    def __init__(self, forms: Mapping[str, Form]) -> None:
        self.forms, self.ledger = forms, outputs.Ledger()
        self._persons_texts = cache(self._texts_by_hand)
        self.places = xmp.places_for({field: form.kind for field, form in forms.items()})

    def lacks(self, image: Path, files: Sequence[Path]) -> bool:
        """Has it room for a draft? `files` are its sidecars, or the place for one."""
        if files[0].suffix.lower() != ".xmp":
            return not any(file.exists() and file.stat().st_size for file in files)
        try:
            taken = _inside(image) | _values(files[0])
        except ParseError:
            log.warning("%s is not valid XMP, and is left alone.", files[0])
            return False
        return any(taken.keys().isdisjoint(self._group(field)) for field in self.places)

    def write(
        self,
        image: Path,
        file: Path,
        texts: Mapping[str, list[str]],
        drafted: Collection[str],
        known: Collection[str] | None = None,
    ) -> Outcome:
        """The `drafted` fields hold drafts. Without `known`, nothing is replaced.

        With it, what we wrote there may be replaced or removed, and so may the `known` texts.
        """
        if file.suffix.lower() == ".xmp":
            return self._write_xmp(image, file, texts, drafted, known)
        field = next(iter(self.forms))
        text = "".join(f"{one}\n" for one in texts.get(field, []))
        now = file.read_text("utf-8-sig", "replace") if file.exists() else ""
        rivals = [Path(f"{stem}{end}") for stem in (image, image.with_suffix("")) for end in TEXT]
        if known is None and not self.lacks(image, [file, *rivals]):
            return "kept"
        if now.split() == text.split():
            if text and field not in drafted:
                self._accept(text, file, image)
            return "current" if text else "nothing"
        if now.strip() and not self._may_replace(now, file, image, known):
            return "kept"
        if not text:
            file.unlink()
            return "removed"
        is_shared = field in drafted and clean(text) in self._persons_texts(file.parent)
        outputs.record_sidecar(text, file, image, field in drafted, is_shared)
        if now:
            write_bytes(file, encoded(text))
        elif not create_bytes(file, encoded(text)):
            return "kept"
        return "written"

    def _write_xmp(
        self,
        image: Path,
        file: Path,
        texts: Mapping[str, list[str]],
        drafted: Collection[str],
        known: Collection[str] | None,
    ) -> Outcome:
        if unplaced := [field for field in self.forms if field not in self.places]:
            raise InputError(
                f"XMP has no place for the field {unplaced[0]!r}. It takes a title, a headline, a "
                "description, an alt text, an extended description and keywords"
            )
        try:
            now, inside = _values(file), _inside(image)
        except ParseError:
            return "kept"
        changes, is_kept = dict[str, str](), False
        for field in self.places:
            group, wanted = self._group(field), self._wanted(field, texts.get(field, []))
            # Programs prefer the sidecar, so a draft there would hide what the image itself has.
            hides = field in drafted and not inside.keys().isdisjoint(group)
            others = [now[one] for one in group if one in now and now[one] not in wanted.values()]
            if hides or not all(self._may_replace(text, file, image, known) for text in others):
                is_kept = True
                continue
            own = {p: wanted.get(p, "") for p in group if wanted.get(p, "") != now.get(p, "")}
            for text in {*wanted.values()}:
                if own:
                    outputs.record_sidecar(text, file, image, field in drafted)
                elif field not in drafted:
                    self._accept(text, file, image)
            changes |= own
        if not changes:
            return "kept" if is_kept else "current" if any(texts.values()) else "nothing"
        write_text(file, xmp.with_values(file.read_bytes() if file.exists() else b"", changes))
        return "written" if any(changes.values()) else "removed"

    def _group(self, field: str) -> tuple[str, ...]:
        """The places that a field takes up. A lone caption is also the alt text."""
        place = self.places[field]
        if not field and place == xmp.DESCRIPTION:
            return _CAPTIONS
        overflows = place == xmp.ALT_TEXT and xmp.EXTENDED not in self.places.values()
        return (place, xmp.EXTENDED) if overflows else (place,)

    def _wanted(self, field: str, texts: list[str]) -> dict[str, str]:
        if not texts:
            return {}
        text, group = xmp.as_xml_text(texts[0]), self._group(field)
        if group == (xmp.KEYWORDS,):
            text = ", ".join(self.forms[field].split(text))
        if xmp.ALT_TEXT in group and xmp.EXTENDED in group:
            unused = xmp.EXTENDED if len(text) <= xmp.MOST_ALT_TEXT else xmp.ALT_TEXT
            return {place: text for place in group if place != unused}
        return dict.fromkeys(group, text)

    def _may_replace(
        self, text: str, file: Path, image: Path, known: Collection[str] | None
    ) -> bool:
        if known is None:
            return False
        if self.ledger.was_saved(text, file) or self._is_draft(text, file, image):
            return True
        kept = {clean(one) for one in known}
        return clean(text) in kept or {clean(line) for line in text.split("\n")} <= {*kept, ""}

    def _texts_by_hand(self, folder: Path) -> set[str]:
        """Those of its text sidecars, as they were before we wrote any there."""
        files = (file for file in folder.iterdir() if file.suffix in TEXT and file.is_file())
        texts = ((file, file.read_text("utf-8-sig", "replace")) for file in files)
        return {clean(text) for file, text in texts if not self.ledger.is_draft(text, file)}

    def _is_draft(self, text: str, file: Path, image: Path) -> bool:
        return self.ledger.is_draft(text, file, image) or self.ledger.is_ours(file)

    def _accept(self, text: str, file: Path, image: Path) -> None:
        """A draft that is there has become the person's."""
        if self._is_draft(text, file, image):
            outputs.record_sidecar(text, file, image, is_draft=False)
            outputs.record(file, file.read_bytes(), ours=False)


def _values(file: Path) -> dict[str, str]:
    return xmp.xmp_values(file.read_bytes()) if file.exists() and file.stat().st_size else {}


def _inside(image: Path) -> dict[str, str]:
    caption = embedded_caption(image, "latin-1")
    values = embedded_values(image)
    return (
        values if xmp.caption_among(values) or not caption else values | {xmp.DESCRIPTION: caption}
    )
