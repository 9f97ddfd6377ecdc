"""Small folders of drawings, and their projects."""

import csv
import shutil

import numpy as np
from PIL import Image, ImageEnhance

from fairseq_fsic.api.inputs import opened, read_inputs
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.items import UNTRAINED, Draft
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.store import UNREAD
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.settings import Teaching
from fairseq_fsic.text.fields import ONLY

QUICK = "--encoder pixels --recipe lookup --device cpu".split()
RESAVED = {
    "cropped": lambda image: image.crop((2, 1, image.width - 1, image.height - 2)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "smaller": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
}


def texture(number):
    """As unlike the others as photographs are."""
    pixels = np.random.default_rng(number).integers(30, 210, (9, 12, 3), np.uint8)
    return Image.fromarray(pixels).resize((128, 96), Image.Resampling.BICUBIC)


def photos_in(folder, scenes, count=6):
    (photos := folder / "photos").mkdir(parents=True, exist_ok=True)
    for i in range(count):
        shutil.copy(scenes / "images" / f"unpaired-{i}.png", photos / f"{i}.png")
    return photos


def textures_in(folder, count):
    (photos := folder / "photos").mkdir(parents=True)
    for number in range(count):
        texture(number).save(photos / f"{number}.png")
    return photos


def swap(folder, first, second):
    (folder / first).rename(folder / "swapped")
    (folder / second).rename(folder / first)
    (folder / "swapped").rename(folder / second)


def taken_in(photos, pairs=None, **options):
    """As `learn` reads its inputs, with no training."""
    settings = Teaching(**{"pairs": pairs or photos, "unpaired_images": photos} | options)
    with opened(photos.with_name("project"), tentative=False) as project:
        read_inputs(project, settings, photos)
        project.keep()
        identify(project.store, project.photos, project.store.photos(UNREAD))
        write_catalogue(project)
    return project


def captions(project, where="captioned AND NOT missing", field=ONLY):
    """The person's first text of each item, by its image's name."""
    return {item.name: item.texts([field]).get(field) for item in project.store.items(where)}


def item_of(project, name):
    (item,) = project.store.items("name = ? AND NOT missing", name.encode())
    return item


def history(project, name, field=ONLY):
    query = "SELECT text FROM history WHERE item = ? AND field = ? ORDER BY id"
    return [row[0] for row in project.store.query(query, item_of(project, name).id, field)]


def typed(project, name, caption, skipped=False, field=ONLY):
    """As on the review page. None clears the caption."""
    item = item_of(project, name)
    item.cells[field].write([caption] if caption else [])
    item.skipped = skipped
    project.store.save([item])


def draft_all(project, *texts, author=UNTRAINED):
    """In each field that a model may write. `{}` in a text stands for the image's name."""
    items = project.store.items("unwritten")
    for item in items:
        for cell in (item.cells[field] for field in project.fields):
            if cell.is_models:
                cell.drafts = [Draft(text.replace("{}", item.name), ["circle"]) for text in texts]
                cell.author, cell.confidence = author, 0.5
    project.store.save(items)


def rows_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        separator = ";" if ";" in file.readline() else ","
        file.seek(0)
        return list(csv.DictReader(file, delimiter=separator))


def rewrite(table, change, delimiter=","):
    """As a person does in a spreadsheet. `change` takes a row and gives the cells to replace."""
    write_rows(table, [row | (change(row) or {}) for row in rows_of(table)], delimiter)


def without(row, *columns):
    return {name: cell for name, cell in row.items() if name not in columns}


def write_rows(table, rows, delimiter=","):
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def write_table(path, *rows):
    path.write_text(format_table(rows), "utf-8")
    return path
