"""Filling in the pages, each of which is self-contained."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.readers.images import as_jpeg

# In the order in which they run. The second is the store that keeps the edits.
_SHARED = ("words", "photo", "saving", "field", "editor", "cards", "overview")
_LIVE = ("common", "live", *_SHARED, "many", "tags", "attaching", "jobs", "start")
_OFFLINE = ("common", "offline", *_SHARED, "start")


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "pages"), autoescape=True
    )
    templates.filters["with_code"] = _with_code
    return templates.get_template(template).render(**values)


def review_page(title: str, data: dict[str, Any], guide: dict[str, Any] | None = None) -> str:
    """If `data` has the items, the page needs no server. `guide` has instructions and examples."""
    is_live, pages = "items" not in data, Path(__file__).with_name("pages")
    names = _LIVE if is_live else _OFFLINE
    script = "\n".join((pages / f"{name}.js").read_text("utf-8") for name in names)
    return render(
        "review.html",
        live=is_live,
        title=title,
        data=data,
        guide=guide,
        script=Markup(script),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _with_code(text: str) -> Markup:
    """For our own messages, which put commands between backticks."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % part if i % 2 else part for i, part in parts)


def thumbnail(path: str | None, side: int) -> str | None:
    """None for an image that was given as features, or has moved since."""
    try:
        return inline(as_jpeg(Path(path or ""), side), "jpeg")
    except InputError:
        return None


def inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def card_of(name: str, path: str | None, side: int = 480) -> dict[str, Any]:
    """An image as the report shows it."""
    return {"name": printable(name), "picture": thumbnail(path, side), "texts": []}
