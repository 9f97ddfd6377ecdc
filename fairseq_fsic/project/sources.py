"""Reading the user's folders, tables and sidecars into a project."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.formats import DATABASE, is_data_set
from fairseq_fsic.project.catalogue import FILE, spelling_in, widened
from fairseq_fsic.project.catalogue_file import read_catalogue
from fairseq_fsic.project.corrections import is_catalogue, merge_catalogue
from fairseq_fsic.project.links import Linking, drop_captions
from fairseq_fsic.project.photos import follow, identify, stamp_of
from fairseq_fsic.project.project import UNPACKED, Project
from fairseq_fsic.project.store import UNREAD
from fairseq_fsic.readers.columns import own_columns_in
from fairseq_fsic.readers.findings import DRAFTS, Findings
from fairseq_fsic.readers.folders import images_among, list_files, name_in
from fairseq_fsic.readers.images import bytes_digest
from fairseq_fsic.readers.listings import Record, read_listing, read_records
from fairseq_fsic.readers.memory import Given, InMemory
from fairseq_fsic.readers.rows import Header, ReadOptions
from fairseq_fsic.text.fields import ONLY, texts_of

OWN_FOLDER = "sidecars"  # the source that is the photographs' own folder
_KEPT = ("encoding", "image_column", "caption_columns", "fields", "sidecars")  # of its ReadOptions
_OUR_FILES = (DATABASE, FILE)  # a project may lie among its photographs


class Source(NamedTuple):
    given: Given
    role: str  # "pairs", "valid" or "test"; or "images", which has no captions
    reading: ReadOptions = ReadOptions()


def read_sources(
    project: Project, sources: Sequence[Source] = (), drop_others: bool = False
) -> Findings:
    """Follow the photographs, and take in the catalogue, these sources and the earlier ones."""
    store, findings = project.store, Findings()
    current = {source_name(project, one): one for one in sources}
    for row in [] if drop_others else store.query("SELECT * FROM sources ORDER BY rowid"):
        place = json.loads(row["place"])
        path = project.photos if row["name"] == OWN_FOLDER else project.locate(place)
        if path.exists():
            kept: dict[str, Any] = {
                k: tuple(v) if isinstance(v, list) else v
                for k, v in json.loads(row["reading"]).items()
            }
            current.setdefault(row["name"], Source(path, row["role"], ReadOptions(**kept)))
    folders = [one.given for one in current.values() if one.role == "images"]
    follow_photos(
        project, [one for one in folders if isinstance(one, Path) and one.is_dir()], findings
    )
    read_catalogue(project)
    for name, source in current.items():
        findings.extend(_read(project, name, source))
    if drop_others:
        drop_captions(store, list(current))
    identify(store, project.photos, store.photos(f"(valued OR drafted) AND {UNREAD}"))
    _add_remarks(project, findings)
    return findings


def follow_photos(
    project: Project, more: Sequence[Path] = (), findings: Findings | None = None
) -> None:
    """`more` are folders whose images belong to the project from now on."""
    store, root = project.store, project.photos
    known = {project.locate(place).resolve(): place for place in store["folders"]}
    known |= {folder.resolve(): project.place_of(folder) for folder in more}
    store["folders"] = list(known.values())
    names = []
    for folder in filter(Path.is_dir, known):
        start = name_in(root, folder)
        for file in images_among(list_files(folder), findings or Findings()):
            inner = str(file)[len(str(folder)) + 1 :].replace(os.sep, "/")
            names.append(inner if start == "." else f"{start}/{inner}")
    follow(store, root, names)


def set_root(project: Project, root: Path) -> None:
    """Names start from this folder from now on."""
    store, old = project.store, project.photos.resolve()
    photos = store.photos("name != X'' AND NOT missing") if old != root.resolve() else []
    sample = photos[:: 1 + len(photos) // 50]
    copied = sum(_size(root / one.name) == _size(old / one.name) for one in sample)
    is_another_folder = old.is_dir() and 2 * copied < len(sample)
    if is_another_folder:  # so they stay where they are
        for photo in (photos := store.photos("name != X'' AND stamp NOT NULL")):
            photo.name = name_in(root.resolve(), old / photo.name)
        store.save_photos(photos)
    elif photos:
        inside = [f for f in store["folders"] if project.locate(f).resolve().is_relative_to(old)]
        store["folders"] = [place for place in store["folders"] if place not in inside]
    store["photos"] = project.place_of(root)


def source_name(project: Project, source: Source) -> str:
    if isinstance(source.given, InMemory):
        return f"{source.role} in memory"
    if source.role == "pairs" and source.given.resolve() == project.photos.resolve():
        return OWN_FOLDER
    return f"{source.role} {json.dumps(project.place_of(source.given)[0])}"


def _read(project: Project, name: str, source: Source) -> Findings:
    """Unless it is as it was last time. Its findings are then those of last time."""
    store, findings, given = project.store, Findings(), source.given
    if isinstance(given, InMemory):
        _merge(project, name, source, findings)
        return findings
    if given.resolve() == (project.folder / FILE).resolve() or (
        source.role == "images" and given.is_dir()
    ):
        return findings
    reading = replace(source.reading, encoding=source.reading.encoding_of(given))
    kept = json.dumps({option: getattr(reading, option) for option in _KEPT})
    # A row whose image was not there may find it among new files, or under a new name.
    is_waiting = store.count("stamp IS NULL AND digest IS NULL AND name != X''")
    names = [photo.name for photo in store.photos("NOT missing")] if is_waiting else []
    digest = digest_of([_state_of(given), kept, reading.accept_drafts, project.fields, names])
    query = "SELECT findings FROM sources WHERE name = ? AND digest = ?"
    if last_time := store.value(query, name, digest):
        return Findings(*json.loads(last_time))
    with store.transaction():
        if given.is_file() and is_catalogue(project, file := reading.open(given)):
            merge_catalogue(project, file)
        else:
            _merge(project, name, source, findings)
        findings.items.pop(DRAFTS, None)
        said = json.dumps([findings.items, findings.remarks])
        values = [name, json.dumps(project.place_of(given)), source.role, kept, digest, said]
        store.query("REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?)", *values)
    return findings


def _merge(project: Project, name: str, source: Source, findings: Findings) -> None:
    records, store = _records(project, source, findings), project.store
    with store.transaction():
        for header in dict.fromkeys(one.header for one in records if one.header.columns):
            store["header"] = widened(project.header, _respelled(header, project))
        if project.fields != [ONLY]:
            store["fields"] = [spelling_in(project.header, field) for field in project.fields]
        is_table = any(one.header.columns for one in records) or not _is_folder(source.given)
        Linking(project, name, is_table, source.reading.accept_drafts).take(records, findings)


def _records(project: Project, source: Source, findings: Findings) -> list[Record]:
    given, role, reading = source
    reading = replace(reading, unpack_to=project.folder / UNPACKED)
    if not reading.caption_columns and project.fields != [ONLY]:
        reading = replace(
            reading, caption_columns=tuple(project.fields), fields=tuple(project.fields)
        )
    if isinstance(given, InMemory):
        folders = [project.photos, Path()]
    elif is_data_set(given):
        return _records_of_data_set(given)
    else:
        folders = [given] if given.is_dir() else [project.photos, given.parent]
    if role == "images":
        return read_listing(given, folders, reading, findings)
    records = read_records(given, folders, reading, findings)
    if role != "pairs":
        records = [one for one in records if one.entry.split == role] or records
        for record in records:
            record.entry.split = role
    return records


def _records_of_data_set(path: Path) -> list[Record]:
    from fairseq_fsic.data.dataset import PreparedData

    data = PreparedData(path)
    return [
        Record(
            replace(entry, split=name),
            entry.name,
            {field: texts_of(field, entry.captions) for field in data.fields},
            cells=entry.context,
            header=Header((*entry.context,)),
        )
        for name, part in data.parts.items()
        for entry in part.entries
        if entry.captions
    ]


def _respelled(header: Header, project: Project) -> Header:
    """Without what our own tables say of a draft, and with each known column as it is known."""
    ours = own_columns_in(header.columns)
    known = project.header
    return Header(
        tuple(spelling_in(known, column) for column in header.columns if column not in ours),
        header.image and spelling_in(known, header.image),
        tuple(spelling_in(known, column) for column in header.captions),
    )


def _add_remarks(project: Project, findings: Findings) -> None:
    store = project.store
    for photo in store.photos("missing AND valued"):
        if not photo.digest and not photo.stamp:
            findings.add("rows without an image, kept in the catalogue", photo.name or "no name")
    for photo in store.photos("missing AND captioned AND (digest NOT NULL OR stamp NOT NULL)"):
        findings.remark("captions whose image is gone or replaced, kept aside", photo.name)
    for photo in store.photos("maybe NOT NULL AND NOT missing"):
        findings.remark("images that may be one that is gone; `fsic review` shows both", photo.name)
    for photo in store.photos("disputed"):
        kind = "captions changed in two places; choose between caption and other_version"
        findings.remark(kind, photo.name)


def _is_folder(given: Given) -> bool:
    return isinstance(given, Path) and given.is_dir()


def _size(file: Path) -> str | None:
    return (stamp := stamp_of(file)) and stamp.split()[0]


def _state_of(source: Path) -> object:
    """It changes when what the source says may have."""
    if source.is_dir():
        start = len(str(source / "x")) - 1
        read = (file for file in list_files(source) if not file.name.startswith(_OUR_FILES))
        return [(str(file)[start:], stamp_of(file)) for file in read]
    return bytes_digest(source.read_bytes()) if source.is_file() else time.time()  # a pipe
