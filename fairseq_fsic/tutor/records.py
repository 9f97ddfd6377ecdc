"""An answer is a record: a JSON object with a key for each field, and one to say that it cannot."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fairseq_fsic.text.fields import ONLY, with_name
from fairseq_fsic.text.form import Form, is_json
from fairseq_fsic.tutor.chat import RefusedError

CANNOT = "CANNOT"  # the whole answer of a tutor that gives no JSON, and has no caption
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
# What a field may hold. A server that ignores the schema may give tags or JSON as one text.
_TEXT = TypeAdapter(str)
_VALUES: dict[str, TypeAdapter[Any]] = {
    "tags": TypeAdapter(list[str] | str),
    "json": TypeAdapter(dict | list | str),
}


class RecordFormat:
    def __init__(self, forms: Mapping[str, Form], examples: Mapping[str, Sequence[str]]) -> None:
        self.forms = forms
        self.keys = {field: field or "caption" for field in forms}
        self.cannot = "cannot_answer" if "cannot" in self.keys.values() else "cannot"
        self._indented = {field for field in forms if any("\n" in one for one in examples[field])}
        properties = {self.keys[f]: _schema_of(form, examples[f]) for f, form in forms.items()}
        self.schema = _object(properties | {self.cannot: {"type": "boolean"}})

    def written(self, texts: Mapping[str, str], as_answer: bool = False) -> str:
        values = {self.keys[field]: self._value(field, text) for field, text in texts.items()}
        if as_answer:
            values[self.cannot] = False
        return json.dumps(values, ensure_ascii=False)

    def written_plainly(self, texts: Mapping[str, str]) -> str:
        """For a tutor that gives no JSON."""
        return "\n".join(with_name(field, text) for field, text in texts.items())

    def read(self, answer: str) -> dict[str, str] | None:
        """The text of each field that it has. None if the answer is no such record."""
        if (found := _object_in(answer)) is None:
            return None
        if self._is_caption_itself(found):
            return {ONLY: self._text(ONLY, found)}
        # A server that ignores the schema may spell a key in another case.
        spellings = {key.casefold(): key for key in (*self.keys.values(), self.cannot)}
        found = {spellings.get(key.casefold(), key): value for key, value in found.items()} | found
        if (why := found.get(self.cannot)) and str(why).lower() not in ("false", "no", "none"):
            raise RefusedError("the tutor refused it" + ("" if why is True else f": {why}"[:200]))
        texts = {}
        for field, form in self.forms.items():
            with suppress(KeyError, ValidationError):
                value = _VALUES.get(form.kind, _TEXT).validate_python(found[self.keys[field]])
                texts[field] = self._text(field, value)
        return texts or None

    def read_plainly(self, answer: str) -> dict[str, str] | None:
        if re.match(rf"\W*{CANNOT}\b", answer):
            raise RefusedError("the tutor refused it")
        if list(self.forms) == [ONLY]:
            return {ONLY: answer}
        headings = "|".join(f"({re.escape(field)})" for field in self.forms)
        found = list(re.finditer(rf"(?im)^[ #*_-]*(?:{headings})[*_]*:[*_]*", answer))
        ends = [one.start() for one in found[1:]] + [len(answer)]
        fields = list(self.forms)
        texts = {
            fields[(one.lastindex or 1) - 1]: answer[one.end() : end].strip()
            for one, end in zip(found, ends, strict=False)
        }
        return texts or None

    def _is_caption_itself(self, found: dict[str, Any]) -> bool:
        """Where the captions are JSON, a tutor may leave out the record around one."""
        form = self.forms.get(ONLY)
        if not form or form.kind != "json" or isinstance(found.get("caption"), dict):
            return False
        return bool(found) and not form.faults(json.dumps(found))

    def _value(self, field: str, text: str) -> Any:
        form = self.forms[field]
        if form.kind == "json" and is_json(text):
            return json.loads(text)
        return form.split(text) if form.kind == "tags" else text

    def _text(self, field: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        if self.forms[field].kind == "tags":
            return "\n".join(value)
        return json.dumps(value, ensure_ascii=False, indent=2 if field in self._indented else None)


def _object_in(answer: str) -> dict[str, Any] | None:
    """The JSON object in a text, whatever fence or chat stands around it."""
    if start := re.search(r'{\s*"', answer):
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder(strict=False).raw_decode(answer, start.start())[0]
    return None


def _schema_of(form: Form, examples: Sequence[str]) -> dict[str, Any]:
    if form.kind == "json":
        return _schema_of_values([json.loads(text) for text in examples])
    if form.kind == "tags":
        return {"type": "array", "items": {"type": "string"}}
    return {"type": "string"}


def _schema_of_values(values: list[Any]) -> dict[str, Any]:
    """One that all of them fit."""
    objects = [one for one in values if isinstance(one, dict)]
    lists = [one for one in values if isinstance(one, list)]
    choices: list[dict[str, Any]] = [
        {"type": name} for name in sorted({_TYPES[type(v)] for v in values if type(v) in _TYPES})
    ]
    for keys in dict.fromkeys(tuple(one) for one in objects):
        alike = [one for one in objects if tuple(one) == keys]
        choices.append(
            _object({key: _schema_of_values([one[key] for one in alike]) for key in keys})
        )
    if lists:
        choices.append(
            {"type": "array", "items": _schema_of_values([v for one in lists for v in one])}
        )
    return {"anyOf": choices} if choices[1:] else next(iter(choices), {"type": "string"})


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
