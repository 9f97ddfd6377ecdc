"""Small folders of drawings, and their projects."""

import csv
import shutil

from fairseq_fsic.api.inputs import read_inputs
from fairseq_fsic.project.catalogue import write_catalogue
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.tables import format_table

QUICK = "--encoder pixels --recipe lookup --device cpu".split()


def photos_in(folder, scenes, count=6):
    (photos := folder / "photos").mkdir(parents=True, exist_ok=True)
    for i in range(count):
        shutil.copy(scenes / "images" / f"unpaired-{i}.png", photos / f"{i}.png")
    return photos


def taken_in(photos, pairs=None, **options):
    """As `learn` reads its inputs, with no training."""
    project = Project(photos.with_name("project"))
    read_inputs(project, pairs or photos, {"images": photos, "unpaired_images": photos} | options)
    write_catalogue(project)
    return project


def captions(project, where="caption NOT NULL AND NOT missing"):
    return {item.name: item.caption for item in project.store.items(where)}


def draft_all(project, *texts, author="the untrained model"):
    items = project.store.items("caption IS NULL")
    for item in items:
        item.drafts = [{"text": text, "doubtful": ["circle"]} for text in texts]
        item.author, item.confidence = author, 0.5
    project.store.save(items)


def rows_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def rewrite(table, change, delimiter=","):
    """As a person does in a spreadsheet. `change` takes a row and gives the cells to replace."""
    rows = [row | (change(row) or {}) for row in rows_of(table)]
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def write_table(path, *rows):
    path.write_text(format_table(rows), "utf-8")
    return path
