"""Which items the review page lists, and what it says about them all."""

import os
import re
from collections import Counter
from functools import lru_cache
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel

from fairseq_fsic.common.errors import printable
from fairseq_fsic.project.items import Cell, Cells, Item
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import CAPTIONED, OPEN, Store, wanting_draft
from fairseq_fsic.text.changes import TagStyle
from fairseq_fsic.text.form import kind_of
from fairseq_fsic.text.phrases import overused_phrases
from fairseq_fsic.text.words import searchable

MOST_TAGS, MOST_TERMS = 5000, 50
DOUBTED = "trust NOT NULL AND NOT skipped AND NOT missing"
# For each of the page's lists, its items and their order. With the +, SQLite reads the rows in
# turn and sorts them, which beats following an index.
VIEWS = {
    "todo": (OPEN, "MIN(COALESCE(trust, 0), 0), +place"),  # false and misshapen drafts first
    "unsure": (DOUBTED, "trust"),
    "done": (CAPTIONED, "name"),
    "skipped": ("skipped AND NOT missing", "name"),
    "disputed": ("disputed", "name"),
    "changed": ("maybe NOT NULL AND NOT missing", "name"),
    "aside": ("missing AND captioned", "name"),
    "all": ("NOT missing", "name"),
    "targets": ("NOT missing", "maybe IS NULL, captioned, id DESC"),  # for a caption set aside
}
View = Literal[
    "todo", "unsure", "done", "skipped", "disputed", "changed", "aside", "all", "targets"
]
Condition = tuple[str, list[Any]]  # on the view `listing`, with its values
Json = dict[str, Any]


class Filter(BaseModel):
    view: View = "all"
    search: str = ""
    author: str = ""  # "person", or a model
    folder: str = ""
    tag: str = ""
    field: str = ""  # that the tag is in


def ids_of(project: Project, wanted: Filter) -> list[int]:
    where, order = VIEWS[wanted.view]
    conditions: list[Condition] = [(where, [])]
    if wanted.author == "person":
        conditions.append(("captioned", []))
    elif wanted.author:
        conditions.append(("unwritten AND author = ?", [wanted.author]))
    if wanted.folder:
        start = os.fsencode(f"{wanted.folder}/")
        conditions.append(("substr(name, 1, ?) = ?", [len(start), start]))

    def fitting(more: list[Condition]) -> list[int]:
        tests, values = zip(*conditions, *more, strict=True)
        statement = f"SELECT id FROM listing WHERE {' AND '.join(tests)} ORDER BY {order}, id"
        return [row[0] for row in project.store.query(statement, *chain(*values))]

    terms = _terms(wanted.search)
    found = fitting(list(map(_whole, terms)))
    if not found and terms and not wanted.search.endswith(" "):  # the last is still being typed
        found = fitting([*map(_whole, terms[:-1]), _begun(terms[-1])])
    if wanted.tag:
        style, tag = tag_style(project, wanted.field), wanted.tag.casefold()
        items = project.store.with_ids(that_may_have(project.store, tag, found))
        found = [item.id for item in items if tag in _tags(item.cells[wanted.field], style)]
    return found


def _terms(search: str) -> list[str]:
    """Each word, and each phrase in quotes, as the store spells it. words.js does the same."""
    spelled = (searchable(term).strip() for term in re.findall(r'"[^"]+"|\S+', search))
    return [term for term in spelled if term][:MOST_TERMS]


def _whole(term: str) -> Condition:
    """Or in its plural. The first test is the quick one, which rules out most rows."""
    test = "instr({0}, ?) AND (instr({0}, ?) OR instr({0}, ?) OR instr({0}, ?))"
    spellings = [f" {term}{ending}" for ending in ("", " ", "s ", "es ")]
    return f"({test.format('words')} OR {test.format('name_words')})", spellings * 2


def _begun(term: str) -> Condition:
    """The start of a word, or any part of a name, such as the number in DSC01234."""
    return "(instr(words, ?) OR instr(name_words, ?))", [f" {term}", term]


def that_may_have(store: Store, text: str, ids: list[int]) -> list[int]:
    """Those of the items that are worth reading to find the text."""
    if not (word := max(searchable(text).split(), key=len, default="")):
        return ids
    found = {row[0] for row in store.query("SELECT id FROM items WHERE instr(words, ?)", word)}
    return [number for number in ids if number in found]


def counts(store: Store, author: str) -> dict[str, int]:
    """Of each list, and of the items that are `undrafted` by the model that drafts now."""
    return _counts(store, author, store["generation"])  # the page asks every second


@lru_cache(maxsize=1)
def _counts(store: Store, author: str, generation: int) -> dict[str, int]:
    lists = {name: where for name, (where, _) in VIEWS.items()}
    lists["undrafted"] = f"{wanting_draft(author)[0]} AND NOT failed"
    sums = ", ".join(f'COALESCE(SUM({where}), 0) AS "{name}"' for name, where in lists.items())
    return dict(store.query(f"SELECT {sums} FROM listing", author)[0])


def tag_style(project: Project, field: str) -> TagStyle:
    return TagStyle.of(*project.sample(field))


def tag_counts(project: Project, field: str) -> list[tuple[str, int]]:
    """How many images have each. The commonest first, each in its commonest spelling."""
    return _tag_counts(project, field, project.store["generation"])


@lru_cache(maxsize=8)
def _tag_counts(project: Project, field: str, generation: int) -> list[tuple[str, int]]:
    style, spellings = tag_style(project, field), Counter[str]()
    rows = project.store.query(
        "SELECT cells FROM listing WHERE (captioned OR drafted) AND NOT missing"
    )
    for row in rows:
        spellings.update(_tags(Cells.parse(row["cells"])[field], style).values())
    usual, totals = dict[str, str](), Counter[str]()
    for tag, count in spellings.most_common():
        totals[usual.setdefault(tag.casefold(), tag)] += count
    return sorted(totals.items(), key=lambda pair: (-pair[1], pair[0].casefold()))[:MOST_TAGS]


def _tags(cell: Cell, style: TagStyle) -> dict[str, str]:
    return {tag.casefold(): tag for text in cell.texts or [cell.draft] for tag in style.split(text)}


def overview(project: Project) -> Json:
    """The choices of the filters, the fields that hold tags, and the phrases to look into."""
    store, samples = project.store, {field: project.sample(field) for field in project.fields}
    authors = store.query("SELECT DISTINCT author FROM items WHERE author NOT NULL AND drafted")
    tags = [field for field, (drafts, own) in samples.items() if kind_of(own or drafts) == "tags"]
    return {
        "authors": sorted(row["author"] for row in authors),
        "folders": _folders(store),
        "tags": tags,
        "phrases": [phrase for sample in samples.values() for phrase in overused_phrases(*sample)],
    }


def _folders(store: Store) -> list[str]:
    """With those that hold only other folders."""
    names = store.query("SELECT name FROM photos WHERE NOT missing AND instr(name, X'2F')")
    paths = [PurePosixPath(os.fsdecode(one)) for one in {n.rpartition(b"/")[0] for (n,) in names}]
    folders = {folder for path in paths for folder in (path, *path.parents)}
    return sorted(printable(str(one)) for one in folders if one.name not in ("", ".."))


def shown(project: Project, item: Item) -> Json:
    """With `maybe`, the item whose image is gone and may be this one's."""
    earlier = []
    if item.photo.maybe and not item.photo.missing:
        where, order = "photo = ? AND missing", "NOT captioned"
        earlier = project.store.items(where, item.photo.maybe, order=order)
    maybe = as_json(earlier[0], project.fields) if earlier else None
    return as_json(item, project.fields) | {"maybe": maybe}


def as_json(item: Item, fields: list[str]) -> Json:
    return {
        "id": item.id,
        "name": printable(item.name),
        "stamp": item.photo.stamp,
        "missing": item.photo.missing,
        "skipped": bool(item.skipped),
        "context": item.context,
        "cells": {field: cell_as_json(item.cells[field]) for field in fields},
    }


def cell_as_json(cell: Cell) -> Json:
    return {
        "texts": cell.texts,
        "other_versions": cell.other_versions,
        "drafts": [draft._asdict() for draft in cell.drafts],
        "author": cell.author,
        "mended": cell.mended,
        "problem": cell.problem,
        "out_of_shape": cell.out_of_shape,
        "false_parts": cell.false_parts,
    }
