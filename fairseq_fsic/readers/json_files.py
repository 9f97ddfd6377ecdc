"""Captions in JSON: records, COCO's and Karpathy's layouts, maps, and lists under a key."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from fairseq_fsic.common.entries import SPLITS
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.cells import names_a_file
from fairseq_fsic.readers.columns import FLAGS, SAMPLE, Columns, find_columns, is_header, no_columns
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import is_image_name
from fairseq_fsic.readers.records import flattened
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.text import UserFile


def read_json_rows(file: UserFile, options: ReadOptions, findings: Findings) -> Iterable[Row]:
    values, where = file.json_values(), str(file.path)
    if len(values) == 1:
        return _rows(where, values[0], options, findings)
    return record_rows(where, values, options, findings)


def record_rows(
    source: str, records: Iterable[Any], options: ReadOptions, findings: Findings
) -> Iterator[Row]:
    places = ((f"{source}, record {n}", record) for n, record in enumerate(records, 1))
    rest = ((where, flattened(record, where, findings)) for where, record in places)
    first = list(islice(rest, SAMPLE))
    known: dict[tuple[str, ...], Columns | None] = {}  # records may differ in their keys
    for where, record in chain(first, rest):
        if isinstance(record, dict):
            if (keys := tuple(record)) not in known:
                alike = [one for _, one in first if isinstance(one, dict) and tuple(one) == keys]
                rows = [list(one.values()) for one in alike or [record]]
                known[keys] = find_columns(keys, options, where, rows)
            if not known[keys] and not options.text_only and (full := _fuller(record, first)):
                record = dict.fromkeys(full) | record  # such as a task that was skipped
                if (keys := tuple(record)) not in known:
                    known[keys] = find_columns(keys, options, where, [list(record.values())])
            if columns := known[keys]:
                yield columns.row(where, list(record.values()))
                continue
        elif isinstance(record, list) and record[1:] and is_image_name(str(record[0])):
            yield Row(where, record[0], record[1:])
            continue
        elif options.text_only:
            yield Row(where, None, [record])
            continue
        raise no_columns(where, str(record), options)


def _fuller(record: dict[str, Any], others: list[tuple[str, Any]]) -> dict[str, Any] | None:
    """Another record with the key of this one's image, and with a key for a caption too."""
    names = [key for key, value in record.items() if isinstance(value, str) and names_a_file(value)]
    fuller = (one for _, one in others if isinstance(one, dict) and names and names[0] in one)
    return next((one for one in fuller if is_header(list(one), ReadOptions())), None)


def _rows(where: str, value: Any, options: ReadOptions, findings: Findings) -> Iterable[Row]:
    if not isinstance(value, dict):
        return record_rows(where, value if isinstance(value, list) else [value], options, findings)
    if flattened(value, where, Findings()) is not value:
        return record_rows(where, [value], options, findings)
    if _is_records(images := value.get("images", [])) and (
        "annotations" in value
        or "sentences" in images[0]
        or not is_header(list(images[0]), options)
    ):
        return _standard(where, value, findings)
    parts = {key: part for key, part in value.items() if part and isinstance(part, list | dict)}
    if splits := [key for key in parts if key.lower() in SPLITS]:
        for key in parts.keys() - splits:
            if _is_records(parts[key]):
                findings.add("lists beside the splits, left out", f"{key!r} ({where})")
        each = ((key, _rows(f"{where}, {key}", parts[key], options, findings)) for key in splits)
        return [row._replace(split=key) for key, rows in each for row in rows]
    if any(map(is_image_name, value)):
        return _mapped(where, value, options)
    if inner := [key for key, part in parts.items() if _holds_captions(part, options, where)]:
        if inner[1:]:
            raise InputError(f"{where}: {inner[0]!r} and {inner[1]!r} both hold captions. Keep one")
        return _rows(f"{where}, {inner[0]}", parts[inner[0]], options, findings)
    if is_header(list(value), options, [list(value.values())]):
        return record_rows(where, _by_column(value), options, findings)
    if len(parts) == 1 and _is_records(records := next(iter(parts.values()))):
        return record_rows(where, records, options, findings)  # its error names what they lack
    return _mapped(where, value, options)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _holds_captions(part: Any, options: ReadOptions, where: str) -> bool:
    if _is_records(part):
        first = flattened(part[0], where, Findings())
        return is_header(list(first), options, [list(first.values())])
    return isinstance(part, dict) and any(is_image_name(k) or k.lower() in SPLITS for k in part)


def _by_column(value: dict[str, Any]) -> list[dict[str, Any]]:
    """One record, unless it is a table with a list or a map for each column, as pandas writes."""
    columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in value.values()]
    if not all(isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns):
        return [value]
    return [dict(zip(value, (c[row] for c in columns), strict=True)) for row in columns[0]]


def _mapped(source: str, value: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    for name, found in value.items():
        where = f"{source}, key {name!r}"
        if isinstance(found, dict):
            cells = [*found.values(), name]
            own = find_columns(list(found), options, where, [cells])
            if not (columns := own or find_columns([*found, "image"], options, where, [cells])):
                raise no_columns(where, str(found), options)
            yield columns.row(where, cells)
        else:
            yield Row(where, name, [found])


def _standard(where: str, document: dict[str, Any], findings: Findings) -> list[Row]:
    kind = "COCO" if "annotations" in document else "Karpathy"
    try:
        read = _coco if kind == "COCO" else _karpathy
        rows, seen = read(where, document), set()
        for row in rows:
            if row.id in seen or not isinstance(row.id, int | str):
                raise InputError(f"{where}: the image id {row.id!r} is repeated or not an id")
            seen.add(row.id)
        return rows + list(_annotations(where, document, rows, findings))
    except KeyError as error:
        raise InputError(f"{where}: looks like {kind} JSON, but a record lacks {error}") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{where}: looks like {kind} JSON, but has another layout") from error


def _karpathy(where: str, document: dict[str, Any]) -> list[Row]:
    rows = []
    for image in document["images"]:
        name = "/".join(filter(None, [image.get("filepath"), image["filename"]]))
        ids = (image[key] for key in ("cocoid", "imgid") if image.get(key) is not None)
        captions = [sentence["raw"] for sentence in image["sentences"]]
        rows.append(
            Row(f"{where}, image {name}", name, captions, image.get("split"), next(ids, name))
        )
    return rows


def _coco(where: str, document: dict[str, Any]) -> list[Row]:
    return [
        Row(f"{where}, image id {one['id']!r}", one.get("file_name") or one["id"], [], id=one["id"])
        for one in document["images"]
    ]


def _annotations(
    where: str, document: dict[str, Any], images: list[Row], findings: Findings
) -> Iterator[Row]:
    # Some files have numbers on one side and text on the other.
    by_id = {str(row.id): row for row in images} | {row.id: row for row in images}
    for note in document.get("annotations", ()):
        if row := by_id.get(note["image_id"]) or by_id.get(str(note["image_id"])):
            yield row._replace(captions=[note["caption"]], flagged=any(map(note.get, FLAGS)))
        else:
            place = f"{where}, image id {note['image_id']!r}"
            findings.add("captions without an image, left out", place)
