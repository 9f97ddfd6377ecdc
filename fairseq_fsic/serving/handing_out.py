"""A desk's captions as a table, or as files beside the images."""

from collections import Counter
from collections.abc import Iterator

from fairseq_fsic.api.destinations import sidecar_places
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import create_bytes, encoded, write_bytes
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.serving.desk import Desk, Row


def as_table(desk: Desk, drafts: bool) -> str:
    """`accepted` marks a person's captions. `prepare` leaves the others out."""
    found = list(_captions(desk, drafts))
    columns = list(dict.fromkeys(column for image, _ in found for column in image["context"]))
    rows = [
        (image["name"], text, *marks, *map(image["context"].get, columns))
        for image, texts in found
        for text in texts
        for marks in [("", "yes") if image["caption"] else (text, "")]
    ]
    return format_table([("image", "caption", "draft", "accepted", *columns), *rows])


def write_sidecars(desk: Desk, drafts: bool) -> dict[str, int]:
    """How many were `written`, were `current`, or were someone else's and so were `kept`."""
    found = [(image, texts) for image, texts in _captions(desk, drafts) if not image["missing"]]
    photos, counts, ledger, written = desk.photos, Counter[str](), outputs.Ledger(), []
    places, having = sidecar_places([photos / image["name"] for image, _ in found], ".txt")
    try:
        for image, texts in found:
            path, text = photos / image["name"], "".join(f"{one}\n" for one in texts)
            file = places[path]
            now = file.read_bytes() if file.exists() else b""
            ours = now and (now == encoded(image["sidecar"] or "") or ledger.is_ours(file))
            if now.strip() == encoded(text).strip() and not (
                image["caption"] and ledger.is_ours(file)
            ):
                counts["current"] += 1
            elif path in having and not ours:
                counts["kept"] += 1
            else:
                outputs.record(file, encoded(text), ours=not image["caption"])
                if now:
                    write_bytes(file, encoded(text))
                counts["written" if now or create_bytes(file, encoded(text)) else "kept"] += 1
                written.append((text, image["id"]))
    finally:
        desk.update("sidecar", written)
    return {name: counts[name] for name in ("written", "current", "kept")}


def _captions(desk: Desk, drafts: bool) -> Iterator[tuple[Row, list[str]]]:
    for image in desk.images():
        if image["caption"]:
            yield image, [image["caption"], *image["others"]]
        elif drafts and image["drafts"] and not image["skipped"]:
            yield image, [image["drafts"][0]["text"]]
