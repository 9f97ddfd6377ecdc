"""Which items the review page lists, and what it says about them all."""

import os
import posixpath
from collections import Counter
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.project.items import Cell, Item
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN, Store, wanting_draft
from fairseq_fsic.text.form import Form, kind_of
from fairseq_fsic.text.phrases import overused_phrases
from fairseq_fsic.text.words import searchable

# For each of the page's lists, its items and their order. With the +, SQLite reads the rows in
# turn and sorts them, which beats following an index.
VIEWS = {
    "todo": (OPEN, "COALESCE(trust, 0) >= 0, +place"),
    "unsure": ("trust NOT NULL AND NOT skipped AND NOT missing", "trust"),
    "done": ("captioned AND NOT skipped AND NOT missing", "name"),
    "skipped": ("skipped AND NOT missing", "name"),
    "disputed": ("disputed", "name"),
    "changed": ("maybe NOT NULL AND NOT missing", "name"),
    "aside": ("missing AND captioned", "name"),
    "all": ("NOT missing", "name"),
}


class Filter(BaseModel):
    view: Literal["todo", "unsure", "done", "skipped", "disputed", "changed", "aside", "all"] = (
        "all"
    )
    search: str = ""
    author: str = ""  # "person", or a model
    folder: str = ""
    tag: str = ""
    field: str = ""  # that the tag is in


def ids_of(project: Project, wanted: Filter) -> list[int]:
    (where, order), values = VIEWS[wanted.view], list[Any]()
    if wanted.author == "person":
        where += " AND captioned"
    elif wanted.author:
        where, values = f"{where} AND unwritten AND author = ?", [wanted.author]
    if wanted.folder:
        start = os.fsencode(f"{wanted.folder}/")
        where, values = f"{where} AND substr(name, 1, ?) = ?", [*values, len(start), start]
    terms = [searchable(term) for term in wanted.search.encode(errors="replace").decode().split()]

    def fitting(spellings: list[list[str]]) -> list[int]:
        each = (" OR ".join(["instr(words || name_words, ?)"] * len(own)) for own in spellings)
        condition = " AND ".join([where, *(f"({one})" for one in each)])
        statement = f"SELECT id FROM listing WHERE {condition} ORDER BY {order}, id"
        return [row[0] for row in project.store.query(statement, *values, *sum(spellings, []))]  # noqa: RUF017

    # Each word whole or in its plural. While it is being typed, only its start may fit.
    found = fitting([[term, f"{term[:-1]}s ", f"{term[:-1]}es "] for term in terms if term.strip()])
    if not found and terms:
        found = fitting([[term.rstrip()] for term in terms])
    if wanted.tag:
        form, tag = form_of(project, wanted.field), wanted.tag.casefold()
        found = [
            i.id for i in project.store.with_ids(found) if tag in _tags(i.cells[wanted.field], form)
        ]
    return found


def counts(store: Store, author: str) -> dict[str, int]:
    """Of each list, and of the items that are `undrafted` by the model that drafts now."""
    return _counts(store, author, store["generation"])  # the page asks every second


@lru_cache(maxsize=1)
def _counts(store: Store, author: str, generation: int) -> dict[str, int]:
    lists = {name: where for name, (where, _) in VIEWS.items()}
    lists["undrafted"] = f"{wanting_draft(author)[0]} AND NOT failed"
    sums = ", ".join(f'COALESCE(SUM({where}), 0) AS "{name}"' for name, where in lists.items())
    return dict(store.query(f"SELECT {sums} FROM listing", author)[0])


def form_of(project: Project, field: str) -> Form:
    """By the person's texts, or else the drafts."""
    if field not in project.fields:
        raise InputError(f"there is no field {field!r}")
    drafts, own = project.sample(field)
    return Form.of([[text] for text in own or drafts], "tags") if own or drafts else Form("tags")


def tag_counts(project: Project, field: str) -> list[tuple[str, int]]:
    """The commonest first, each in its commonest spelling."""
    form, counts, spellings = form_of(project, field), Counter[str](), Counter[str]()
    for item in project.store.items("NOT missing AND NOT skipped"):
        own = _tags(item.cells[field], form)
        counts.update(own.keys())
        spellings.update(own.values())
    usual = {tag.casefold(): tag for tag, _ in reversed(spellings.most_common())}
    return [(usual[tag], count) for tag, count in counts.most_common(5000)]


def _tags(cell: Cell, form: Form) -> dict[str, str]:
    return {tag.casefold(): tag for text in cell.texts or [cell.draft] for tag in form.split(text)}


def overview(project: Project) -> dict[str, Any]:
    """The choices of the filters, the fields that hold tags, and the phrases to look into."""
    store, samples = project.store, {field: project.sample(field) for field in project.fields}
    authors = store.query("SELECT DISTINCT author FROM items WHERE author NOT NULL AND drafted")
    folders = {
        posixpath.dirname(photo.name)
        for photo in store.photos("NOT missing AND instr(name, X'2F')")
    }
    with_parents = {"/".join(f.split("/")[:n]) for f in folders for n in range(1, f.count("/") + 2)}
    return {
        "authors": sorted(row["author"] for row in authors),
        "folders": sorted(map(printable, with_parents - {"", ".."})),
        "tags": [
            field for field, (drafts, own) in samples.items() if kind_of(own or drafts) == "tags"
        ],
        "phrases": [phrase for sample in samples.values() for phrase in overused_phrases(*sample)],
    }


def shown(project: Project, item: Item) -> dict[str, Any]:
    photo, fields = item.photo, project.fields
    found = {name: getattr(item, name) for name in ("id", "context", "skipped", "version")}
    found |= {"name": printable(item.name), "stamp": photo.stamp, "missing": photo.missing}
    found["cells"] = {field: _cell(item.cells[field]) for field in fields}
    for old in project.store.items("photo = ? AND missing", photo.maybe)[:1] if photo.maybe else []:
        found["maybe"] = {"id": old.id, "name": printable(old.name), "texts": old.texts(fields)}
    return found


def _cell(cell: Cell) -> dict[str, Any]:
    names = (
        "texts",
        "other_versions",
        "author",
        "mended",
        "problem",
        "confidence",
        "out_of_shape",
        "false_parts",
    )
    return {name: getattr(cell, name) for name in names} | {
        "drafts": [one._asdict() for one in cell.drafts]
    }
