"""The project's database, which the commands and the review page share. `SCHEMA` is its format."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import VERSIONS, check_version
from fairseq_fsic.project.items import TUTOR, Cells, Item, Photo
from fairseq_fsic.text.words import searchable

SCHEMA = f"""
CREATE TABLE project (  -- one row, whose values are JSON
    photos TEXT DEFAULT '[".", "."]',  -- the folder that names start from; see `Project.place_of`
    folders TEXT DEFAULT '[]',  -- all of whose images belong to it
    fields TEXT DEFAULT '[""]',
    header TEXT DEFAULT '[[], null, []]',  -- of the user's tables
    separator TEXT DEFAULT 'null',  -- as the catalogue was last saved
    catalogues TEXT DEFAULT '{{}}',  -- by file name: its digest, and the generation that it shows
    generation INTEGER DEFAULT 0,  -- it rises with each change to an item or a photograph
    model INTEGER,  -- the current one
    learning TEXT DEFAULT '{{}}',  -- the settings that the page's Learn takes over
    port INTEGER DEFAULT 0, progress TEXT, outcome TEXT, ordered TEXT  -- of the review page
);
INSERT INTO project DEFAULT VALUES;
CREATE TABLE photos (  -- as in the class `Photo`. `name_words` is for searching
    id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB, stamp, digest, missing, maybe, name_words
);
CREATE INDEX by_digest ON photos (digest);
CREATE TABLE thumbnails (photo INTEGER PRIMARY KEY, jpeg BLOB);
CREATE TABLE items (  -- as in the class `Item`, and then as `_summary` gives them
    id INTEGER PRIMARY KEY AUTOINCREMENT, photo INTEGER, cells, columns, context, listed, given_id,
    split, skipped, position, place, version,
    captioned, unwritten, valued, drafted, due, author, failed, disputed, misshapen, trust, words
);
CREATE INDEX by_photo ON items (photo);
CREATE INDEX by_version ON items (version);
CREATE INDEX by_place ON items (place);
CREATE VIEW listing AS SELECT items.*, name, stamp, digest, missing, maybe, name_words
    FROM items JOIN photos ON photos.id = photo;
CREATE TABLE history (  -- every text that a person has written, by its field or its column
    id INTEGER PRIMARY KEY, item INTEGER, field TEXT, text TEXT,
    at TEXT DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now'))
);
CREATE INDEX by_item ON history (item);
CREATE TABLE revisions (  -- each row that a catalogue has ever had, and the edits taken from it
    key TEXT PRIMARY KEY, item INTEGER, image TEXT, snapshot TEXT, taken TEXT DEFAULT '{{}}'
);
CREATE INDEX by_image ON revisions (image);
CREATE TABLE sources (name TEXT PRIMARY KEY, place, role, reading, digest, findings);
CREATE TABLE links (  -- the item that a row of a source means, and what that row said last
    source TEXT, item INTEGER, snapshot TEXT, gone INTEGER, astray INTEGER
);
CREATE INDEX by_source ON links (source);
CREATE TABLE changes (  -- for Undo and Redo
    id INTEGER PRIMARY KEY, tab TEXT, step TEXT, before TEXT, after TEXT, undone INTEGER DEFAULT 0
);
CREATE TABLE models (  -- as in the class `Model`
    number INTEGER PRIMARY KEY, kind, base, run, data, key, data_key, finished, name, learned,
    captions, summary, score, limits, tutor
);
CREATE TABLE servers (address TEXT PRIMARY KEY, habits TEXT);  -- what probing a tutor found
CREATE TABLE answers (request TEXT PRIMARY KEY, answer TEXT);  -- a tutor's good ones, by digest
PRAGMA user_version = {VERSIONS["project"]};
"""
# Conditions on `listing`.
CAPTIONED = "captioned AND NOT skipped AND NOT missing"
UNREAD = "NOT missing AND photo NOT IN (SELECT photo FROM thumbnails)"
OPEN = "unwritten AND NOT skipped AND NOT missing"  # a field of it has no text by a person
EXAMPLES = "captioned AND NOT skipped AND COALESCE(split, 'train') = 'train'"
_PLAIN = ("listed", "given_id", "split", "skipped", "position", "place", "version")
OWNED = ("history", "revisions", "links")  # the tables whose rows belong to an item


class Store:
    """Threads and processes may share the file."""

    def __init__(self, file: Path) -> None:
        self.file, self._thread = file, threading.local()
        if not (version := self.value("PRAGMA user_version")):
            with self.reading() as db:
                db.executescript(f"BEGIN;{SCHEMA}COMMIT;")
        check_version("project", version or VERSIONS["project"], file)

    def __getitem__(self, name: str) -> Any:
        """A column of the table `project`."""
        value = self.value(f"SELECT {name} FROM project")
        return json.loads(value) if isinstance(value, str) else value

    def __setitem__(self, name: str, value: Any) -> None:
        text = json.dumps(value, default=os.fspath)
        self.query(f"UPDATE project SET {name} = ?1 WHERE {name} IS NOT ?1", text)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of the block or none of it. No other writer comes between its reading and writing."""
        with self.reading() as db:
            if not db.in_transaction:
                db.execute("BEGIN IMMEDIATE")
            yield db

    def query(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self.reading() as db:
            return db.execute(statement, values).fetchall()

    def value(self, statement: str, *values: Any) -> Any:
        return next((row[0] for row in self.query(statement, *values)), None)

    def count(self, where: str = "1", *values: Any) -> int:
        return self.value(f"SELECT COUNT(*) FROM listing WHERE {where}", *values)

    def items(self, where: str = "1", *values: Any, order: str = "id") -> list[Item]:
        photos: dict[int, Photo] = {}
        rows = self.query(f"SELECT * FROM listing WHERE {where} ORDER BY {order}", *values)
        return [_item(row, photos) for row in rows]

    def with_ids(self, ids: Iterable[int]) -> list[Item]:
        """In that order."""
        wanted = list(ids)
        found = self.items("id IN (SELECT value FROM json_each(?))", json.dumps(wanted))
        by_id = {item.id: item for item in found}
        return [by_id[number] for number in wanted if number in by_id]

    def photos(self, where: str = "1", *values: Any) -> list[Photo]:
        columns = "DISTINCT photo, name, stamp, digest, missing, maybe"
        rows = self.query(f"SELECT {columns} FROM listing WHERE {where} ORDER BY photo", *values)
        return list(map(_photo, rows))

    def photo(self, number: int) -> Photo:
        """Also one that no item has any more."""
        return _photo(self.query("SELECT id AS photo, * FROM photos WHERE id = ?", number)[0])

    def thumbnail(self, photo: int) -> bytes:
        return self.value("SELECT jpeg FROM thumbnails WHERE photo = ?", photo) or b""

    def save(self, items: Iterable[Item], regrouped: bool = False) -> None:
        """Read them in the same transaction. If they are only `regrouped`, no text is new."""
        with self.transaction() as db:
            fields, changes = self["fields"], db.total_changes
            for item in items:
                if not item.photo.id:
                    _save_photo(db, item.photo)
                _save(db, item, fields, regrouped)
            if db.total_changes > changes:
                self.touch()

    def save_photos(self, photos: Iterable[Photo]) -> None:
        with self.transaction() as db:
            for photo in photos:
                _save_photo(db, photo)
                self.touch()

    def absorb(self, item: Item, blank: Item) -> None:
        """Delete `blank`. Whatever stood for it now stands for `item`."""
        with self.transaction() as db:
            for table in OWNED:
                db.execute(f"UPDATE {table} SET item = ? WHERE item = ?", [item.id, blank.id])
            db.execute("DELETE FROM items WHERE id = ?", [blank.id])
            self.touch()

    def touch(self) -> None:
        self.query("UPDATE project SET generation = generation + 1")

    def copy_to(self, file: Path) -> None:
        with self.reading() as db, closing(sqlite3.connect(file, timeout=60)) as other:
            db.backup(other)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """The thread's connection, which the outermost block commits and closes."""
        if db := getattr(self._thread, "db", None):
            yield db
            return
        try:
            with closing(sqlite3.connect(self.file, timeout=60)) as db, db:
                db.row_factory, self._thread.db = sqlite3.Row, db
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.file}: {error}") from error
        finally:
            self._thread.db = None


def wanting_draft(author: str) -> tuple[str, str]:
    """A condition with its value, for the items of which `Cell.wants_draft` holds in some field."""
    replaceable = "1" if author.endswith(TUTOR) else f"author NOT LIKE '%{TUTOR}'"
    return f"{OPEN} AND (due OR (author != ? AND {replaceable}))", author


def _photo(row: sqlite3.Row) -> Photo:
    name = os.fsdecode(row["name"])
    return Photo(
        name, row["stamp"], row["digest"], bool(row["missing"]), row["maybe"], row["photo"]
    )


def _item(row: sqlite3.Row, photos: dict[int, Photo]) -> Item:
    if row["photo"] not in photos:
        photos[row["photo"]] = _photo(row)
    stored = {name: row[name] for name in ("photo", "cells", "columns", "context", *_PLAIN)}
    return Item(
        photos[row["photo"]],
        row["id"],
        Cells.parse(row["cells"]),
        json.loads(row["columns"]),
        json.loads(row["context"]),
        **{name: row[name] for name in _PLAIN},
        stored=stored,
    )


def _save_photo(db: sqlite3.Connection, photo: Photo) -> None:
    name = os.fsencode(photo.name)
    if photo.id:
        moved = "(SELECT stamp NOT NULL AND name != ?2 FROM photos WHERE id = ?1)"
        db.execute(f"UPDATE items SET listed = NULL WHERE photo = ?1 AND {moved}", [photo.id, name])
    row = [photo.id or None, name, photo.stamp, photo.digest, photo.missing, photo.maybe]
    saved = db.execute(
        "REPLACE INTO photos VALUES (?, ?, ?, ?, ?, ?, ?)", [*row, searchable(photo.name)]
    )
    photo.id = saved.lastrowid or 0
    if photo.thumbnail is not None:
        db.execute("REPLACE INTO thumbnails VALUES (?, ?)", [photo.id, photo.thumbnail])
        photo.thumbnail = None


def _save(db: sqlite3.Connection, item: Item, fields: list[str], regrouped: bool) -> None:
    row = {"photo": item.photo.id, "cells": item.cells.serialized()}
    row |= {"columns": json.dumps(item.columns), "context": json.dumps(item.context)}
    row |= {name: getattr(item, name) for name in _PLAIN}
    if row == item.stored and not regrouped:
        return
    if not item.id:
        item.id = db.execute("INSERT INTO items DEFAULT VALUES").lastrowid or 0
    if not regrouped:
        _record_history(db, item)
    item.stored = row = row | {"version": item.version}
    whole = row | _summary(item, fields)
    assignments = ", ".join(f"{name} = ?" for name in whole)
    db.execute(f"UPDATE items SET {assignments} WHERE id = ?", [*whole.values(), item.id])


def _record_history(db: sqlite3.Connection, item: Item) -> None:
    """Every change passes through here, so no caller can forget it."""
    before, texts = Cells.parse(item.stored.get("cells", "{}")), []
    changed = item.skipped != item.stored.get("skipped", False)
    for name, cell in item.cells.items():
        earlier = before[name].written_by_hand()
        texts += [(name, text) for text in cell.written_by_hand() if text not in earlier]
        changed |= (cell.texts, cell.written_by_hand()) != (before[name].texts, earlier)
    columns = json.loads(item.stored.get("columns", "{}"))
    replaced = [(name, text) for name, text in columns.items() if item.columns.get(name) != text]
    rows = [(item.id, *one) for one in texts + replaced]
    db.executemany("INSERT INTO history (item, field, text) VALUES (?, ?, ?)", rows)
    if changed or replaced:
        item.version = db.execute("SELECT generation + 1 FROM project").fetchone()[0]


def _summary(item: Item, fields: list[str]) -> dict[str, Any]:
    """What lists and counts go by."""
    cells = [item.cells[name] for name in fields]
    models = [cell for cell in cells if cell.is_models]
    texts = [text for cell in cells for text in cell.texts or [cell.draft]]
    return {
        "captioned": any(cell.texts for cell in cells),
        "unwritten": not all(cell.texts for cell in cells),
        "valued": bool(item.has_text or item.columns or item.position is not None),
        "drafted": any(cell.drafts and not cell.texts for cell in cells),
        "due": any(cell.stale or not cell.author for cell in models),
        "author": next((cell.author for cell in models), None),
        "failed": any(cell.problem for cell in models),
        "disputed": any(cell.other_versions for cell in cells),
        "misshapen": any(cell.out_of_shape and not cell.texts for cell in cells),
        "trust": min((cell.trust for cell in cells if cell.trust is not None), default=None),
        "words": searchable("\n".join([*texts, *item.context.values()])),
    }
