"""A page on which a person corrects drafts, and saves them as a table for `prepare`."""

import hashlib

from fairseq_fsic.errors import printable
from fairseq_fsic.studies.pages import render, thumbnail
from fairseq_fsic.studies.suggestions import Suggestion

SIDE = 480


def render_review(found: list[Suggestion]) -> str:
    cards = [
        {"name": printable(one.name), "drafts": one.drafts, "picture": thumbnail(one.path, SIDE)}
        for one in found
    ]
    # The browser keeps the edits under the images' own key, so that two pages do not mix theirs.
    key = hashlib.sha256(ascii([one[:2] for one in found]).encode()).hexdigest()[:16]
    return render("review.html", cards=cards, key=key)
