"""From a project of version 1: numbered data sets and runs, and perhaps `review.sqlite`.

Nothing of it is changed or moved.
"""

import json
import os
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_fsic.data.dataset import PreparedData, is_data_set
from fairseq_fsic.project import photos
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.store import Item

if TYPE_CHECKING:
    from fairseq_fsic.project.project import Project


def convert(project: "Project") -> None:
    folder, store = project.folder, project.store
    ends = (f"-{number}" * (number > 1) for number in count(1))
    rounds = list(takewhile(lambda end: is_data_set(folder / f"data{end}"), ends))
    sets = [PreparedData(folder / f"data{end}") for end in rounds]
    models = [
        Model(number, run.name, data.path.name, learned=data.counts["paired_images"], finished=date)
        for number, (end, data) in enumerate(zip(rounds, sets, strict=True), 1)
        if (date := _finished(run := folder / f"run{end}"))
    ]
    store.record("models", list(map(asdict, models)))
    store.record("current", models[-1].number if models else None)
    if (folder / "review.sqlite").exists():
        with closing(
            sqlite3.connect(f"{(folder / 'review.sqlite').resolve().as_uri()}?mode=ro", uri=True)
        ) as db:
            db.row_factory = sqlite3.Row
            items = _of_page(project, db, sets)
    else:
        items = _of_data_set(project, sets[-1])
    columns = dict.fromkeys(column for item in items for column in item.cells)
    store.record("header", [["image", "caption", *columns], "image", ["caption"]])
    store.record("folders", [project.place_of(project.photos)])
    store.save(items)


def _finished(run: Path) -> str | None:
    """A round that was stopped is no model."""
    from fairseq_fsic.data.checkpoints import read_checkpoint, updates_done

    if not (last := run / "checkpoint_last.pt").is_file():
        return None
    state = read_checkpoint(last)
    timed = state["cfg"]["optimization"]["stop_time_hours"] > 0
    whole = timed or updates_done(state) >= state["cfg"]["optimization"]["max_update"]
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(last.stat().st_mtime)) if whole else None


def _of_data_set(
    project: "Project", data: PreparedData, parts: str = "train unpaired"
) -> list[Item]:
    if not project.store.fact("photos") and (place := data.place_now(data.manifest["images"])):
        project.store.record("photos", project.place_of(Path(place)))
    items, root = [], project.photos
    for part in (*parts.split(), "valid", "test"):
        for entry in data.parts[part].entries:
            name = Path(os.path.relpath(entry.path, root)).as_posix() if entry.path else entry.name
            for caption in [*entry.captions] or [""]:
                item = photos.new_item(name, root)
                # With no stamp, the file is compared with the digest when it is next followed.
                item.digest, item.stamp, item.caption = entry.digest, None, caption or None
                item.cells, item.context = entry.context, entry.context
                item.split = part if part in ("valid", "test") else None
                items.append(item)
    return items


def _of_page(project: "Project", db: sqlite3.Connection, sets: list[PreparedData]) -> list[Item]:
    facts = {row["name"]: json.loads(row["value"]) for row in db.execute("SELECT * FROM facts")}
    for name in facts.keys() & {"photos", "port"}:
        project.store.record(name, facts[name])
    entries = (entry for data in sets for part in data.parts.values() for entry in part.entries)
    digests, items = {entry.name: entry.digest for entry in entries}, []
    for row in db.execute("SELECT * FROM images WHERE version OR NOT missing"):
        item = photos.new_item(os.fsdecode(row["name"]), project.photos)
        item.caption, item.skipped, item.place = row["caption"], bool(row["skipped"]), row["place"]
        item.others, item.drafts = json.loads(row["others"]), json.loads(row["drafts"])
        item.cells = item.context = json.loads(row["context"])
        item.confidence, item.author = (
            row["confidence"],
            "an earlier model" if item.drafts else None,
        )
        if item.name in digests:
            item.digest, item.stamp = digests[item.name], None
        # Its history comes first, as saving the item adds its present text.
        item.id, edits = row["id"], "SELECT image, at, caption, skipped FROM edits WHERE image = ?"
        with project.store.connection() as new:
            new.execute("INSERT INTO items (id, name) VALUES (?, '')", [item.id])
            earlier = map(tuple, db.execute(f"{edits} ORDER BY id", [item.id]).fetchall()[:-1])
            new.executemany(
                "INSERT INTO edits (item, at, caption, skipped) VALUES (?, ?, ?, ?)", earlier
            )
        items.append(item)
    photos.identify((item for item in items if item.caption and not item.digest), project.photos)
    began = next((data for data in sets if data.path.name == facts.get("began_with")), None)
    return items + (_of_data_set(project, began, "") if began else [])
