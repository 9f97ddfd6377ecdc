"""The review page as one file, to send to someone. It saves a table for `prepare`."""

from pathlib import Path

from fairseq_fsic.api.suggestions import Suggestion
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.errors import printable
from fairseq_fsic.serving.rendering import review_page, thumbnail

SIDE = 1400


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def saved_name(found: list[Suggestion]) -> str:
    """Each round's table has a name of its own, so that none takes another's place."""
    return f"reviewed-{digest_of([(one.name, one.drafts) for one in found])[:6]}.csv"


def render_review(found: list[Suggestion]) -> str:
    items = [
        {
            "id": number,
            "name": printable(one.name),
            "picture": (picture := thumbnail(one.path, SIDE)),
            "key": digest_of([one.name, picture]),  # so another page of this image finds its edits
            "context": one.context,
            "drafts": [{"text": text, "doubtful": one.doubtful} for text in one.drafts],
        }
        for number, one in enumerate(found, 1)
    ]
    return review_page("offline", "Review the drafts", {"items": items, "file": saved_name(found)})
