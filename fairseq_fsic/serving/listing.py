"""Which items the review page lists, and what it says about them all."""

import os
import time
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from fairseq_fsic.common.errors import printable
from fairseq_fsic.common.form import kind_of
from fairseq_fsic.common.phrases import overused_phrases
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN, TUTOR, Item, Store

SETTLED = 3  # seconds
# For each of the page's lists, its items and their order.
VIEWS = {
    "todo": (OPEN, "place"),
    "unsure": (f"{OPEN} AND confidence NOT NULL", "confidence"),
    "done": ("caption NOT NULL AND NOT missing", "name"),
    "skipped": ("caption IS NULL AND skipped AND NOT missing", "name"),
    "disputed": ("other_version NOT NULL", "name"),
    "aside": ("missing AND caption NOT NULL", "name"),
    "all": ("NOT missing", "name"),
}


class Filter(BaseModel):
    view: Literal["todo", "unsure", "done", "skipped", "disputed", "aside", "all"] = "all"
    search: str = ""
    author: str = ""  # "person", or a model
    folder: str = ""


def ids_of(store: Store, wanted: Filter) -> list[int]:
    (where, order), values = VIEWS[wanted.view], list[Any]()
    if search := wanted.search.strip().casefold():
        where, values = f"{where} AND instr(text, ?)", [search.encode(errors="replace").decode()]
    if wanted.author == "person":
        where += " AND caption NOT NULL"
    elif wanted.author:
        where, values = f"{where} AND caption IS NULL AND author = ?", [*values, wanted.author]
    if wanted.folder:
        start = os.fsencode(f"{wanted.folder}/")
        where, values = f"{where} AND substr(name, 1, ?) = ?", [*values, len(start), start]
    with store.connection() as db:
        # With the +, SQLite reads the rows in turn and sorts them, which beats following an index.
        found = db.execute(f"SELECT id FROM items WHERE {where} ORDER BY +{order}, id", values)
        return [row[0] for row in found]


def counts(store: Store, author: str) -> dict[str, int]:
    """Of each list, and of the items that are `undrafted` by the model that drafts now."""
    changed = store.file.stat().st_mtime
    # The page asks every second. A file's date may be too coarse to show a change this soon.
    return _counts(store, author, changed if time.time() - changed > SETTLED else time.time())


@lru_cache(maxsize=1)
def _counts(store: Store, author: str, date: float) -> dict[str, int]:
    lists = {name: where for name, (where, _) in VIEWS.items()}
    lists["undrafted"] = (
        f"{OPEN} AND problem IS NULL AND (author IS NULL OR (author != ? AND author NOT LIKE ?))"
    )
    sums = ", ".join(f'COALESCE(SUM({where}), 0) AS "{name}"' for name, where in lists.items())
    return store.query(f"SELECT {sums} FROM items", author, f"%{TUTOR}")[0]


def overview(project: Project) -> dict[str, Any]:
    """The choices of the filters, the kind of caption, and the phrases to look into."""
    store = project.store
    authors = store.query(
        "SELECT DISTINCT author FROM items WHERE author NOT NULL AND caption IS NULL"
    )
    names = store.query("SELECT name FROM items WHERE NOT missing AND instr(name, X'2F')")
    drafts, own = project.sample()
    return {
        "authors": sorted(row["author"] for row in authors),
        "folders": sorted(
            {printable(os.fsdecode(row["name"].rpartition(b"/")[0])) for row in names}
        ),
        "tags": kind_of(own or drafts) == "tags",
        "phrases": overused_phrases(drafts, own),
    }


def shown(item: Item) -> dict[str, Any]:
    own = ("id", "context", "caption", "others", "skipped", "version", "drafts", "author")
    found = {name: getattr(item, name) for name in (*own, "missing", "problem", "other_version")}
    return found | {"name": printable(item.name), "stamp": item.stamp}
