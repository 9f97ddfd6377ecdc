"""Records of chat data sets and of Label Studio, flattened into an image and its captions."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.findings import Findings

Record = dict[str, Any]
_TURNS = ("conversations", "conversation", "messages")
_MODEL = ("assistant", "gpt", "model")
_IMAGE_TAG = re.compile(r"<img>(.*?)</img>")


def flattened(record: Any, where: str, findings: Findings) -> Any:
    """A record of any other kind comes back unchanged."""
    if not isinstance(record, dict):
        return record
    try:
        if key := next((key for key in _TURNS if _are_records(record.get(key))), None):
            return _of_chat(record, key, where, findings)
        if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
            return _of_task(record)
    except (AttributeError, TypeError, KeyError, ValueError) as error:
        raise InputError(f"{where}: a chat or a labelling task in an unknown layout") from error
    return record


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _of_chat(record: Record, key: str, where: str, findings: Findings) -> Record:
    answers, images = [], list[Any]()
    for turn in record[key]:
        content = turn.get("content", turn.get("value"))
        parts = content if isinstance(content, list) else [{"text": content}]
        text = "".join(part.get("text") or "" for part in parts)
        if str(turn.get("role", turn.get("from"))).lower() in _MODEL:
            answers.append(text)
        else:
            images += [*_images_in(parts), *_IMAGE_TAG.findall(text)]
    if answers[1:]:
        findings.add("answers after the first of a conversation, left out", where)
    rest = {name: value for name, value in record.items() if name not in (key, "text")}
    own = any(rest.get(name) for name in ("image", "images"))
    return rest | ({"image": images} if images and not own else {}) | {"caption": answers[:1]}


def _images_in(parts: list[Record]) -> Iterator[Any]:
    for part in parts:
        image = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
        image = image.get("url", image) if isinstance(image, dict) else image
        if isinstance(image, str) and image.startswith("data:"):
            yield base64.b64decode(image.partition(",")[2])
        elif image:
            yield image


def _of_task(task: Record) -> Record:
    """What people submitted. Predictions, unsent drafts and notes on regions are no captions."""
    texts: dict[str, list[Any]] = {}
    for annotation in task["annotations"]:
        for result in () if annotation.get("was_cancelled") else annotation.get("result", ()):
            value = result.get("value", {})
            if "text" in value and value.keys().isdisjoint(("x", "points", "start")):
                texts.setdefault(result.get("from_name", ""), []).append(value["text"])
    if len(texts) < 2:  # only with several text boxes do their names matter
        texts = {"caption": next(iter(texts.values()), [])}
    given = {name: v for name, v in task["data"].items() if name not in ("text", "description")}
    return given | texts
