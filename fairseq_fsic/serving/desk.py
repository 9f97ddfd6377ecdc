"""A review project's captions, drafts and history, in SQLite. `SCHEMA` is the stored format.

A person's text is only ever in `caption`, and a model's only in `drafts`.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.versions import VERSIONS, check_version

FILE = "review.sqlite"
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- values are JSON
CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    name BLOB UNIQUE NOT NULL,  -- from the photos' folder, as the file system spells it
    context TEXT NOT NULL DEFAULT '{{}}',
    caption TEXT,
    others TEXT NOT NULL DEFAULT '[]',  -- further captions that came with it
    skipped INTEGER NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 0,  -- its latest edit
    checks INTEGER,  -- 1 if it scores the models and is never learned; null until that is decided
    missing INTEGER NOT NULL DEFAULT 0,  -- its file
    place INTEGER NOT NULL,  -- the order in which they are offered
    drafts TEXT NOT NULL DEFAULT '[]',
    drafted_by INTEGER,  -- the round; 0 is the model as it was published
    confidence REAL,
    sidecar TEXT  -- what we last wrote beside it
);
CREATE INDEX by_place ON images (place);
CREATE TABLE edits (
    id INTEGER PRIMARY KEY,
    image INTEGER NOT NULL REFERENCES images,
    at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
    caption TEXT,
    skipped INTEGER NOT NULL
);
CREATE INDEX by_image ON edits (image);
PRAGMA user_version = {VERSIONS["review"]};
COMMIT;
"""
LAST = 2**33  # a place after all others
OPEN = "caption IS NULL AND NOT skipped AND NOT missing"
# For each of the page's lists, its images and their order.
VIEWS = {
    "todo": (OPEN, "place"),
    "unsure": (f"{OPEN} AND confidence IS NOT NULL", "drafted_by DESC, confidence"),
    "done": ("caption IS NOT NULL", "version DESC"),
    "skipped": ("caption IS NULL AND skipped", "version DESC"),
}
Row = dict[str, Any]


class Desk:
    """Each call has a connection of its own, so threads and processes can share the file."""

    def __init__(self, project: Path) -> None:
        self.project, self.file = project, project / FILE
        project.mkdir(parents=True, exist_ok=True)
        os.close(os.open(self.file, os.O_CREAT | os.O_RDWR, 0o600))  # it holds the page's token
        with self._connection() as db:
            if not (version := db.execute("PRAGMA user_version").fetchone()[0]):
                db.executescript(SCHEMA)
        check_version("review", version or VERSIONS["review"], self.file)

    @property
    def photos(self) -> Path:
        """Beside the project if the two have moved together, or else where they were."""
        near, far = self.fact("photos")
        return next((p for p in [(self.project / near).resolve()] if p.is_dir()), Path(far))

    def fact(self, name: str, default: Any = None) -> Any:
        found = self.rows("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(found[0]["value"]) if found else default

    def record(self, name: str, value: Any) -> None:
        self.rows("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def take_in(self, names: list[str], known: list[Entry]) -> None:
        """The files that are there now. Known captions never replace what was done on the page."""
        with self._connection() as db:
            db.execute("UPDATE images SET missing = 1")
            db.executemany(
                "INSERT INTO images (name, place) VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET missing = 0",
                [(name, zlib.crc32(name)) for name in map(os.fsencode, names)],
            )
            for entry in known:
                name = os.fsencode(entry.name)
                if entry.context:
                    context = json.dumps(entry.context)
                    db.execute("UPDATE images SET context = ? WHERE name = ?", (context, name))
                new = db.execute("SELECT id FROM images WHERE name = ? AND NOT version", [name])
                for (image,) in new.fetchall() if entry.captions else ():
                    _edit(db, image, entry.captions[0], False)
                    others = json.dumps(entry.captions[1:])
                    db.execute("UPDATE images SET others = ? WHERE id = ?", (others, image))

    def save(self, image: int, caption: str | None, skipped: bool, seen: int) -> Row:
        """The latest edit wins. `replaced` is any text that its writer had not seen."""
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            if not (old := db.execute("SELECT * FROM images WHERE id = ?", [image]).fetchone()):
                raise InputError(f"there is no image {image}")
            changed = (caption, skipped) != (old["caption"], old["skipped"])
            version = _edit(db, image, caption, skipped) if changed else old["version"]
        unseen = old["version"] > seen and old["caption"] != caption
        return {"version": version, "replaced": old["caption"] if unseen else None}

    def images(
        self, where: str = "1", order: str = "name", *values: Any, limit: int = -1
    ) -> list[Row]:
        found = self.rows(
            f"SELECT * FROM images WHERE {where} ORDER BY {order} LIMIT {limit}", *values
        )
        for row in found:
            row |= {name: json.loads(row[name]) for name in ("context", "others", "drafts")}
            row["name"] = os.fsdecode(row["name"])
        return found

    def counts(self) -> dict[str, int]:
        sums = ", ".join(
            f"COALESCE(SUM({where}), 0) AS {name}" for name, (where, _) in VIEWS.items()
        )
        return self.rows(f"SELECT {sums} FROM images")[0]

    def update(self, column: str, values: Iterable[tuple[Any, int]]) -> None:
        """From each value, with its image."""
        with self._connection() as db:
            db.executemany(f"UPDATE images SET {column} = ? WHERE id = ?", values)

    def rows(self, statement: str, *values: Any) -> list[Row]:
        with self._connection() as db:
            return list(map(dict, db.execute(statement, values)))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on the disk when the block ends."""
        try:
            with closing(sqlite3.connect(self.file, timeout=30)) as db, db:
                db.row_factory = sqlite3.Row
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.file}: {error}") from error


def _edit(db: sqlite3.Connection, image: int, caption: str | None, skipped: bool) -> int | None:
    values = (caption, skipped, image)
    edit = db.execute("INSERT INTO edits (caption, skipped, image) VALUES (?, ?, ?)", values)
    change = "UPDATE images SET version = ?, caption = ?, skipped = ? WHERE id = ?"
    db.execute(change, (edit.lastrowid, *values))
    return edit.lastrowid
