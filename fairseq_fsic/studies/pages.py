"""What the self-contained HTML pages share."""

import base64
import io
from typing import Any

import jinja2
from markupsafe import Markup

from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.images import load_image


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters["with_code"] = _with_code
    return templates.get_template(template).render(**values)


def _with_code(text: str) -> Markup:
    """For our own messages, which put commands between backticks."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % part if i % 2 else part for i, part in parts)


def thumbnail(path: str | None, side: int) -> str | None:
    """None for an image that was given as features, or has moved since."""
    try:
        image = load_image(path or "", side)
    except InputError:
        return None
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "jpeg", quality=80)
    return inline(file.getvalue(), "jpeg")


def inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
