"""A page on which a person corrects drafts, and saves them as a table for `prepare`."""

import hashlib
from pathlib import Path

from fairseq_fsic.errors import printable
from fairseq_fsic.studies.pages import render, thumbnail
from fairseq_fsic.studies.suggestions import Suggestion

SIDE = 480


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def saved_name(found: list[Suggestion]) -> str:
    """Each round's table has a name of its own, so that none takes another's place."""
    return f"reviewed-{_key(found)[:6]}.csv"


def render_review(found: list[Suggestion]) -> str:
    cards = [
        {"name": printable(one.name), "drafts": one.drafts, "picture": thumbnail(one.path, SIDE)}
        for one in found
    ]
    return render("review.html", cards=cards, key=_key(found), name=saved_name(found))


def _key(found: list[Suggestion]) -> str:
    """The browser keeps a page's edits under this, so that two pages do not mix theirs."""
    return hashlib.sha256(ascii([one[:2] for one in found]).encode()).hexdigest()[:16]
