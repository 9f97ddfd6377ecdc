"""Saving a project's captions beside their images."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from fairseq_fsic.project.items import Item
from fairseq_fsic.project.merging import Snapshot
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import OWN_FOLDER, Source, read_sources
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
    forms = project.forms(store.items("captioned", order="place LIMIT 500"))
    writer = SidecarWriter(forms)
    left_behind, places = _left_behind(project), sidecar_places(list(images), suffix)
    for path, (file, *_) in places.items():
        items = images[path]
        if any(cell.other_versions for item in items for cell in item.cells.values()):
            counts["kept"] += 1
            continue
        texts = {name: _texts(items, name, drafts) for name in project.fields}
        drafted = {name for name in texts if not any(item.cells[name].texts for item in items)}
        # A person's own file gives way to their newer text, but never to a draft or to nothing.
        known = [*left_behind.pop(items[0].name, [])]
        for name in texts.keys() - drafted:
            known += _history(project, items, name)
        counts[writer.write(path, file, texts, drafted, known)] += 1
    in_use = {file for files in places.values() for file in files}
    for name, known in left_behind.items():
        for file in (Path(root, name).with_suffix(suffix), Path(root, name + suffix)):
            if file.exists() and file not in in_use:
                counts[writer.write(root / name, file, {}, set(), known)] += 1
    read_sources(project)
    return {name: counts[name] for name in ("written", "current", "removed", "kept")}


def _texts(items: list[Item], field: str, drafts: bool) -> list[str]:
    cells = [item.cells[field] for item in items if not item.skipped]
    own = [text for cell in cells for text in cell.texts]
    return own or [cell.draft for cell in cells if cell.draft and drafts][:1]


def _history(project: Project, items: list[Item], field: str) -> list[str]:
    """All that the person has ever had there."""
    query = "SELECT text FROM history WHERE item = ? AND field = ?"
    return [row["text"] for item in items for row in project.store.query(query, item.id, field)]


def _left_behind(project: Project) -> dict[str, list[str]]:
    """The texts of the sidecars whose photograph has since got another name, by its old one."""
    rows = project.store.query(
        "SELECT snapshot, name, missing FROM links JOIN listing ON id = item WHERE source = ?",
        OWN_FOLDER,
    )
    taken = {photo.name for photo in project.store.photos("NOT missing")}
    found: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        said = Snapshot.parse(row["snapshot"])
        # That of a photograph that is gone may stay, unless another now has its name.
        if said.image in taken if row["missing"] else said.image != os.fsdecode(row["name"]):
            found[said.image] += said.content
    return found
