"""Saving a project's captions beside their images."""

import os
from collections import Counter, defaultdict

from fairseq_fsic.project.items import Item
from fairseq_fsic.project.links import save_links
from fairseq_fsic.project.merging import Snapshot
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.recognition import Link
from fairseq_fsic.project.sources import OWN_FOLDER, Source, read_sources
from fairseq_fsic.readers.folders import stem_of
from fairseq_fsic.readers.sidecars import sidecar_places
from fairseq_fsic.writers.sidecars import SidecarWriter


def save_sidecars(project: Project, drafts: bool, suffix: str = ".txt") -> dict[str, int]:
    """How many were `written`, were `current`, were `removed`, or hold other text and were `kept`.

    Text files are read first, so whatever one holds is in the project before it is replaced.
    """
    store, root = project.store, project.photos
    is_known = store.value("SELECT 1 FROM sources WHERE name = ?", OWN_FOLDER)
    read_sources(project, [] if is_known or suffix == ".xmp" else [Source(root, "pairs")])
    images, counts = defaultdict(list), Counter[str]()
    for item in store.items("NOT missing"):
        images[root / item.name].append(item)
    writer = SidecarWriter(project.forms(store.items("captioned", order="place LIMIT 500")))
    fields = project.fields if suffix == ".xmp" else project.fields[:1]
    wanted = {path: _snapshot(items, fields, drafts) for path, items in images.items()}
    outdated, places = _outdated(project), sidecar_places(list(images), suffix)
    # First, so that each file is known again even if we are killed, and the images then renamed.
    links = (Link.to(images[path][0], said, gone=True) for path, said in wanted.items())
    save_links(store, OWN_FOLDER, [link for link in links if link.said.content])
    for path, (file, *_) in places.items():
        items, said = images[path], wanted[path]
        if any(cell.other_versions for item in items for cell in item.cells.values()):
            counts["kept"] += 1
            continue
        # A person's own file gives way only if they have since changed or cleared that text.
        known = [*outdated.get(stem_of(said.image), [])]
        for field in fields:
            known += _history(project, [item for item in items if not item.skipped], field)
        texts = said.texts | {field: [draft] for field, draft in said.drafts.items()}
        counts[writer.write(path, file, texts, said.drafts, known)] += 1
    in_use = {file for files in places.values() for file in files}
    for stem, known in outdated.items():
        if (file := root / f"{stem}{suffix}").exists() and file not in in_use:
            counts[writer.write(file, file, {}, (), known)] += 1
    read_sources(project)
    return {name: counts[name] for name in ("written", "current", "removed", "kept")}


def _snapshot(items: list[Item], fields: list[str], with_drafts: bool) -> Snapshot:
    """What the sidecar of these items' image is to say."""
    said = Snapshot(items[0].name, {}, {}, {}, {})
    for field in fields:
        cells = [item.cells[field] for item in items if not item.skipped]
        if texts := [text for cell in cells for text in cell.texts]:
            said.texts[field] = texts
        elif with_drafts and (draft := next((cell.draft for cell in cells if cell.draft), "")):
            said.drafts[field] = draft
    return said


def _history(project: Project, items: list[Item], field: str) -> list[str]:
    """All that the person has ever had there."""
    query = "SELECT text FROM history WHERE item = ? AND field = ?"
    return [row["text"] for item in items for row in project.store.query(query, item.id, field)]


def _outdated(project: Project) -> dict[str, list[str]]:
    """By a sidecar's stem: its drafts, and its texts if their photograph has got another name."""
    rows = project.store.query(
        "SELECT snapshot, name, missing FROM links JOIN listing ON id = item WHERE source = ?",
        OWN_FOLDER,
    )
    taken = {stem_of(photo.name) for photo in project.store.photos("NOT missing AND maybe IS NULL")}
    found: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        said = Snapshot.parse(row["snapshot"])
        stem = stem_of(said.image)
        if row["missing"] and stem not in taken:  # its image may come back, or be this one
            continue
        is_left_behind = row["missing"] or stem != stem_of(os.fsdecode(row["name"]))
        for name in (stem, said.image):  # x.txt or x.jpg.txt
            found[name] += said.content if is_left_behind else said.drafts.values()
    return {name: texts for name, texts in found.items() if texts}
