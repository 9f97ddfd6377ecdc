"""Reading the user's files into a project, and writing its catalogue."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.common.atomic import encoded, write_bytes
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project import catalogue, photos
from fairseq_fsic.project.catalogue import Catalogue
from fairseq_fsic.project.merging import Merge, Seen
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.columns import OWN_COLUMNS
from fairseq_fsic.readers.findings import DRAFTS, Findings
from fairseq_fsic.readers.folders import images_among, list_files
from fairseq_fsic.readers.images import bytes_digest
from fairseq_fsic.readers.listings import Record, read_listing, read_records
from fairseq_fsic.readers.memory import Given, InMemory
from fairseq_fsic.readers.rows import Header, ReadOptions

SIDECARS = "sidecars"  # the source that is the photographs' own folder
KEPT = ("encoding", "image_column", "caption_columns", "sidecars")  # of a source's ReadOptions


class Source(NamedTuple):
    given: Given
    role: str  # "pairs", "valid" or "test"; or "images", which has no captions
    reading: ReadOptions = ReadOptions()


def read_sources(
    project: Project, sources: Sequence[Source] = (), drop_others: bool = False
) -> Findings:
    """Follow the photographs, and take in these sources, the earlier ones and the catalogue."""
    store, findings = project.store, Findings()
    known: dict[str, Any] = store.fact("sources", {})
    current = {_name_of(project, one): one for one in sources}
    for name, kept in known.items():
        path = project.photos if name == SIDECARS else project.locate(kept["place"])
        if name not in current and not drop_others and path.exists():
            current[name] = Source(path, kept["role"], ReadOptions(**kept["reading"]))
    follow_photos(
        project, [one.given for one in current.values() if one.role == "images"], findings
    )
    read_catalogue(project)
    for name, source in current.items():
        _merge(project, name, _records(project, source, findings), source.role != "images")
        if isinstance(source.given, Path):
            reading = replace(source.reading, encoding=source.reading.encoding_of(source.given))
            known[name] = {"place": project.place_of(source.given), "role": source.role}
            known[name]["reading"] = {option: getattr(reading, option) for option in KEPT}
    for row in store.query("SELECT DISTINCT source FROM seen") if drop_others else ():
        if row["source"] not in (*current, catalogue.FILE):
            _merge(project, row["source"], [], True)
            known.pop(row["source"], None)
    store.record("sources", known)
    for item in store.items("missing AND (caption NOT NULL OR cells != '{}')"):
        if item.digest and item.caption:
            findings.remark("captions whose image is gone or replaced, kept aside", item.name)
        elif not item.digest:
            findings.add("rows without an image, kept in the catalogue", item.name or "no name")
    for item in store.items("other_version NOT NULL"):
        kind = "captions changed in two places; choose between caption and other_version"
        findings.remark(kind, item.name)
    findings.items.pop(DRAFTS, None)
    return findings


def follow_photos(
    project: Project, given: Sequence[Given] = (), findings: Findings | None = None
) -> None:
    store, root = project.store, project.photos
    folders = [project.locate(one) for one in store.fact("folders", [])]
    folders += [one for one in given if isinstance(one, Path) and one.is_dir()]
    folders = [folder for folder in dict.fromkeys(f.resolve() for f in folders) if folder.is_dir()]
    store.record("folders", list(map(project.place_of, folders)))
    files = (
        f for folder in folders for f in images_among(list_files(folder), findings or Findings())
    )
    items = store.items()
    new = photos.follow(items, (_name_in(root, file) for file in files), root)
    worthless = [i for i in items if i.missing and not (i.version or i.cells or i.given_id)]
    store.save([*items, *new])
    store.forget(worthless)


def read_catalogue(project: Project) -> None:
    """Take in what a person has changed in it since it was written."""
    file, store = project.folder / catalogue.FILE, project.store
    written = store.fact("catalogue", {})
    if not file.is_file() or bytes_digest(content := file.read_bytes()) == written.get("digest"):
        return
    findings, roles = Findings(), {"image_column": written.get("image")}
    options = ReadOptions(**roles, caption_columns=tuple(written.get("captions", ())))
    try:
        records = read_records(file, [project.photos], options, findings) if content else []
        findings.refuse_lost_rows()
    except InputError as error:
        raise InputError(
            f"{error}. Nothing was changed. Save it as CSV in UTF-8, with its header as it was"
        ) from error
    for record in records:
        record.cells = {written.get("given", {}).get(k, k): v for k, v in record.cells.items()}
    _merge(project, catalogue.FILE, records, False)
    store.record("catalogue", written | {"digest": bytes_digest(content)})


def write_catalogue(project: Project) -> Path:
    """After reading it, so that a correction made during a long run is not lost."""
    read_catalogue(project)
    table, file = catalogue_of(project), project.folder / catalogue.FILE
    content = encoded(table.text())
    if not file.is_file() or file.read_bytes() != content:
        write_bytes(file, content)
    project.store.remember(catalogue.FILE, table.seen())
    given = {name: column for column, name in table.names.items() if name != column}
    written = {"image": table.image, "captions": table.captions, "given": given}
    project.store.record("catalogue", written | {"digest": bytes_digest(content)})
    return file


def catalogue_of(project: Project, drafts: bool = True) -> Catalogue:
    """The rows of the user's tables in their order, and then the other images by name."""
    ranks = {item: rank for rank, item in enumerate(project.store.fact("order", []))}
    items = sorted(project.store.items(), key=lambda i: (ranks.get(i.id, len(ranks)), i.name))
    return Catalogue(items, _header(project), drafts)


def _header(project: Project) -> Header:
    columns, image, captions = project.store.fact("header", Header())
    return Header(tuple(columns), image, tuple(captions))


def _name_of(project: Project, source: Source) -> str:
    if isinstance(source.given, InMemory):
        return f"{source.role} in memory"
    if source.role == "pairs" and source.given.resolve() == project.photos.resolve():
        return SIDECARS
    return f"{source.role} {json.dumps(project.place_of(source.given)[0])}"


def _name_in(root: Path, file: Path | str) -> str:
    try:
        return Path(os.path.relpath(file, root)).as_posix()
    except ValueError:  # on another drive
        return str(file)


def _records(project: Project, source: Source, findings: Findings) -> list[Record]:
    from fairseq_fsic.data.dataset import PreparedData, is_data_set

    given, role, reading = source
    reading = replace(reading, unpack_to=project.folder / "images")
    if isinstance(given, InMemory):
        folders = [project.photos, Path()]
    elif given.resolve() == (project.folder / catalogue.FILE).resolve():
        return []
    elif is_data_set(given):
        parts = PreparedData(given).parts.items()
        entries = [
            replace(e, split=name) for name, part in parts for e in part.entries if e.captions
        ]
        return [
            Record(entry, entry.name, entry.context, Header((*entry.context,))) for entry in entries
        ]
    else:
        folders = [given] if given.is_dir() else [project.photos, given.parent]
    if role == "images":
        is_folder = isinstance(given, Path) and given.is_dir()
        return [] if is_folder else read_listing(given, folders, reading, findings)
    records = read_records(given, folders, reading, findings)
    if role != "pairs":
        records = [one for one in records if one.entry.split == role] or records
    captioned = {one.entry.name for one in records if one.entry.captions}
    if _name_of(project, source) == SIDECARS and project.store.fact("folders"):
        captioned = {
            one.entry.name for one in records
        }  # its other images are known from the folder
    for record in records if role != "pairs" else ():
        record.entry.split = role
    return [
        one for one in records if one.entry.captions or one.cells or one.entry.name not in captioned
    ]


def _merge(project: Project, source: str, records: list[Record], removes: bool) -> None:
    """With `removes`, a caption that has left the source leaves the project too."""
    store, root = project.store, project.photos
    items, elsewhere = store.items(), defaultdict(list)
    for row in store.query("SELECT * FROM seen WHERE source NOT IN (?, ?)", source, catalogue.FILE):
        elsewhere[row["item"]].append(Seen(*json.loads(row["value"])).captions)
    _respell(
        records, [*(OWN_COLUMNS if source == catalogue.FILE else ()), *_header(project).columns]
    )
    before = {number: Seen(*value) for number, value in store.seen(source).items()}
    merge = Merge(items, before, elsewhere, source == catalogue.FILE)
    real = partial(_real, cache(os.path.realpath))
    names = {real(root / item.name): item.name for item in items if not item.missing}

    def name_of(record: Record) -> str:
        path = record.entry.path
        return names.get(real(Path(path))) or _name_in(root, path) if path else record.entry.name

    merge.take([(name_of(one), one) for one in records], lambda n: photos.new_item(n, root))
    emptied, lingering = merge.emptied, {}
    for item, seen in merge.dropped() if removes else ():
        # A photograph that has moved away from its sidecar keeps its caption.
        moved = item.missing or (source == SIDECARS and item.name != seen.listed)
        if moved:  # or the next picture under that name would get it
            lingering[item.id] = seen
        elif item.captions == seen.captions not in elsewhere[item.id]:
            item.set_captions([])
            emptied.append(item)
    items += merge.added
    photos.identify((item for item in items if item.caption or item.cells), root)
    store.save(items)
    store.remember(source, lingering | {item.id: seen for item, seen in merge.links})
    # Of an image's several rows, one that was deleted must not come back with a draft.
    counts = Counter(item.name for item in items if not item.missing)
    for item in (item for item in emptied if counts[item.name] > 1):
        counts[item.name] -= 1
        store.forget([item])
    if tables := [*dict.fromkeys(one.header for one in records if one.header.columns)]:
        if source == catalogue.FILE:  # only a column that the user has added is new
            known = {*Catalogue(items, _header(project)).columns, *OWN_COLUMNS}
            known |= {tables[0].image or "", *tables[0].captions}
            tables = [Header(tuple(c for c in tables[0].columns if c not in known))]
        else:
            order = [*store.fact("order", []), *(item.id for item, _ in merge.links)]
            store.record("order", [*dict.fromkeys(order)])
        store.record("header", reduce(catalogue.widened, tables, _header(project)))


def _respell(records: list[Record], known: list[str]) -> None:
    """A column whose heading was retyped, as "Written By" for "written_by", stays that column."""

    def bare(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    spellings = {bare(name): name for name in known}
    for one in records:
        columns, image, captions = one.header
        names = {c: spellings.get(bare(c), c) for c in columns if c not in (image, *captions)}
        names = {old: new for old, new in names.items() if new not in columns}
        one.header = Header(tuple(names.get(c, c) for c in columns), image, captions)
        one.cells = {names.get(name, name): value for name, value in one.cells.items()}
        one.entry.context = {names.get(name, name): v for name, v in one.entry.context.items()}


def _real(resolve: Callable[[Path], str], file: Path) -> str:
    return os.path.join(resolve(file.parent), file.name)
