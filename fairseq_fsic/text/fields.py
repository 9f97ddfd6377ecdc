"""Several fields for each image, such as a title and keywords, as one model learns them.

Each field is one more caption of the image, which begins with the field's name. So all of them
share one pass over the image. A model of a single field has the name "", and no such beginning.
"""

from collections.abc import Iterable

ONLY = ""


def prefix_of(field: str) -> str:
    return f"{field}:" if field else ""


def with_name(field: str, text: str) -> str:
    return f"{prefix_of(field)} {text}" if field else text


def without_name(field: str, caption: str) -> str:
    return caption.removeprefix(prefix_of(field)).lstrip(" ")


def texts_of(field: str, captions: Iterable[str]) -> list[str]:
    """Those of the captions that belong to the field, without its name."""
    return [without_name(field, one) for one in captions if one.startswith(prefix_of(field))]
