"""The project's database, which the commands and the review page share. `SCHEMA` is its format."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.versions import VERSIONS, check_version

FILE = "project.sqlite"
SCHEMA = f"""
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- the values are JSON
CREATE TABLE items (  -- as in the class `Item`
    id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL, missing, stamp, digest, look, problem,
    listed, cells, context, split, given_id, caption, others, skipped, other_version, version,
    drafts, author, confidence, unfamiliar, place,
    text  -- all that a search looks through, in one letter case
);
CREATE INDEX by_place ON items (place);
CREATE INDEX by_name ON items (name);
CREATE INDEX by_digest ON items (digest);
CREATE TABLE edits (  -- every text that a caption has had
    id INTEGER PRIMARY KEY,
    item INTEGER NOT NULL,
    at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
    caption TEXT,
    skipped INTEGER NOT NULL
);
CREATE INDEX by_item ON edits (item);
CREATE TABLE seen (  -- what each of the user's files said of an item when it was last read
    source TEXT NOT NULL, item INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (source, item)
);
CREATE TABLE answers (request TEXT PRIMARY KEY, answer TEXT NOT NULL);  -- a tutor's, by digest
PRAGMA user_version = {VERSIONS["project"]};
"""
OPEN = "caption IS NULL AND NOT skipped AND NOT missing"  # the items that want a draft
UNTRAINED, TUTOR = "the untrained model", "(tutor)"  # an author; the end of a tutor's name as one


@dataclass
class Item:
    """A row of the catalogue. An image has several if the user's table has.

    A person's text is only ever in `caption` and `others`, and a model's only in `drafts`.
    """

    name: str  # its file, from the photographs' folder; empty if its row names none
    id: int = 0
    missing: bool = False  # the file is not there
    stamp: str | None = None  # the file's size and date
    digest: str | None = None  # of its bytes, once the item has anything to lose
    look: str | None = None  # of its pixels, once it has a caption
    problem: str | None = None  # why it has no draft
    listed: str | None = None  # its image as the user's table spells it, until the file moves
    cells: dict[str, str] = field(default_factory=dict)  # the user's columns
    context: dict[str, str] = field(default_factory=dict)  # those that a model may read
    split: str | None = None
    given_id: int | str | None = None
    caption: str | None = None
    others: list[str] = field(default_factory=list)  # further captions in the same row
    skipped: bool = False
    other_version: str | None = None  # from a file that changed while the caption did
    version: int = 0  # its latest edit
    drafts: list[dict[str, Any]] = field(default_factory=list)  # `text` and `doubtful`; best first
    author: str | None = None  # the model that wrote them; None if they are to be written again
    confidence: float | None = None
    unfamiliar: bool | None = None
    place: int = 0  # in the order in which the review page offers them
    stored: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def captions(self) -> list[str]:
        return [self.caption, *self.others] if self.caption else []

    @property
    def draft(self) -> str:
        return self.drafts[0]["text"] if self.drafts else ""

    def wants_draft(self, author: str) -> bool:
        """A tutor's draft gives way only to another tutor's."""
        kept = (self.author or "").endswith(TUTOR) and not author.endswith(TUTOR)
        return not (self.caption or self.skipped or self.missing or kept or self.author == author)

    def set_captions(self, captions: list[str]) -> None:
        self.caption, self.others = next(iter(captions), None), captions[1:]
        self.skipped, self.other_version = self.skipped and not captions, None


_COLUMNS = [one.name for one in fields(Item) if one.name not in ("id", "stored")]
_JSON = ("cells", "context", "others", "drafts")


class Store:
    """Each call has a connection of its own, so threads and processes can share the file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        if not (version := self.query("PRAGMA user_version")[0]["user_version"]):
            with self.connection() as db:
                db.executescript(f"BEGIN;{SCHEMA}COMMIT;")
        check_version("project", version or VERSIONS["project"], file)

    def fact(self, name: str, default: Any = None) -> Any:
        found = self.query("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(found[0]["value"]) if found else default

    def record(self, name: str, value: Any) -> None:
        self.query("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value, default=os.fspath))

    def items(self, where: str = "1", *values: Any, order: str = "id") -> list[Item]:
        rows = self.query(f"SELECT * FROM items WHERE {where} ORDER BY {order}", *values)
        return list(map(_item, rows))

    def with_ids(self, ids: Iterable[int]) -> list[Item]:
        """In that order."""
        wanted = list(ids)
        found = self.items("id IN (SELECT value FROM json_each(?))", json.dumps(wanted))
        by_id = {item.id: item for item in found}
        return [by_id[number] for number in wanted if number in by_id]

    def count(self, where: str = "1", *values: Any) -> int:
        return self.query(f"SELECT COUNT(*) AS n FROM items WHERE {where}", *values)[0]["n"]

    def save(self, items: Iterable[Item]) -> None:
        """Only the fields that have changed, so that it undoes nothing that another process did."""
        with self.connection() as db:
            for item in items:
                _save(db, item)

    def seen(self, source: str) -> dict[int, Any]:
        rows = self.query("SELECT item, value FROM seen WHERE source = ? ORDER BY item", source)
        return {row["item"]: json.loads(row["value"]) for row in rows}

    def remember(self, source: str, values: dict[int, Any]) -> None:
        with self.connection() as db:
            db.execute("DELETE FROM seen WHERE source = ?", [source])
            rows = ((source, item, json.dumps(value)) for item, value in values.items())
            db.executemany("INSERT INTO seen VALUES (?, ?, ?)", rows)

    def forget(self, items: Iterable[Item]) -> None:
        with self.connection() as db:
            db.executemany("DELETE FROM items WHERE id = ?", [[item.id] for item in items])

    def query(self, statement: str, *values: Any) -> list[dict[str, Any]]:
        with self.connection() as db:
            return list(map(dict, db.execute(statement, values)))

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on the disk when the block ends."""
        try:
            with closing(sqlite3.connect(self.file, timeout=60)) as db, db:
                db.row_factory = sqlite3.Row
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.file}: {error}") from error


def _item(row: dict[str, Any]) -> Item:
    stored = {name: row[name] for name in _COLUMNS}
    own: dict[str, Any] = {name: json.loads(row[name]) for name in _JSON} | {
        "name": os.fsdecode(row["name"])
    }
    return Item(**stored | own, id=row["id"], stored=stored)


def _save(db: sqlite3.Connection, item: Item) -> None:
    row = {name: getattr(item, name) for name in _COLUMNS} | {"name": os.fsencode(item.name)}
    row |= {name: json.dumps(row[name]) for name in _JSON}
    changed = {name: v for name, v in row.items() if not item.stored or v != item.stored[name]}
    if not changed:
        return
    if not item.id:
        item.id = db.execute("INSERT INTO items (name) VALUES ('')").lastrowid or 0
    if (item.caption, item.skipped) != (item.stored.get("caption"), item.stored.get("skipped", 0)):
        edit = "INSERT INTO edits (item, caption, skipped) VALUES (?, ?, ?)"
        item.version = db.execute(edit, (item.id, item.caption, item.skipped)).lastrowid or 0
        changed["version"] = row["version"] = item.version
    settings = ", ".join(f"{name} = ?" for name in changed)
    db.execute(f"UPDATE items SET {settings} WHERE id = ?", [*changed.values(), item.id])
    item.stored = row
    searched = not changed.keys().isdisjoint(("name", "caption", "others", "drafts", "context"))
    for now in db.execute("SELECT * FROM items WHERE id = ? AND ?", [item.id, searched]).fetchall():
        one = _item(dict(now))
        text = "\n".join([one.name, *(one.captions or [one.draft]), *one.context.values()])
        folded = text.casefold().encode(errors="replace").decode()
        db.execute("UPDATE items SET text = ? WHERE id = ?", [folded, item.id])
