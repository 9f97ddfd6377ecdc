"""An answer is a record: a JSON object with a key for each field, and one to say that it cannot."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import Field, ValidationError, create_model

from fairseq_fsic.text.fields import ONLY, with_name
from fairseq_fsic.text.form import Form, is_json
from fairseq_fsic.tutor.chat import RefusedError

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}


class RecordFormat:
    def __init__(self, forms: Mapping[str, Form], examples: Mapping[str, Sequence[str]]) -> None:
        self.forms, self.keys = forms, {field: field or "caption" for field in forms}
        self.cannot = "cannot_answer" if "cannot" in self.keys.values() else "cannot"
        self._is_indented = {
            field: any("\n" in text for text in examples[field]) for field in forms
        }
        properties = {self.keys[f]: _schema_of(form, examples[f]) for f, form in forms.items()}
        self.schema = _object(properties | {self.cannot: {"type": "boolean"}})
        kinds: dict[str, Any] = {"tags": list[str] | str, "json": dict | list | str}
        self._model = create_model(  # type: ignore[call-overload]
            "Record",
            **{
                f"field{i}": (kinds.get(form.kind, str), Field(alias=self.keys[field]))
                for i, (field, form) in enumerate(forms.items())
            },
        )

    def written(self, texts: Mapping[str, str], whole: bool = True) -> str:
        """As the tutor is to answer."""
        values = {self.keys[field]: self._value(field, text) for field, text in texts.items()}
        return json.dumps(values | {self.cannot: False} if whole else values, ensure_ascii=False)

    def written_plainly(self, texts: Mapping[str, str]) -> str:
        """For a tutor that gives no JSON."""
        return "\n".join(with_name(field, text) for field, text in texts.items())

    def read(self, answer: str) -> dict[str, str] | None:
        """The text of each field. None if the answer is not such a record."""
        if (found := object_in(answer)) is None:
            return None
        if (why := found.get(self.cannot)) and str(why).lower() not in ("false", "no", "none"):
            raise RefusedError("the tutor refused it" + ("" if why is True else f": {why}"))
        try:
            values = self._model.model_validate(found).model_dump().values()
        except ValidationError:
            return None
        return {field: self._text(field, v) for field, v in zip(self.forms, values, strict=True)}

    def read_plainly(self, answer: str) -> dict[str, str] | None:
        if list(self.forms) == [ONLY]:
            return {ONLY: answer}
        names = {field.casefold(): field for field in self.forms}
        heading = rf"(?im)^\W*({'|'.join(map(re.escape, self.forms))})[*_]*:[*_]*"
        _, *parts = re.split(heading, answer)
        texts = {
            names[name.casefold()]: text for name, text in zip(parts[::2], parts[1::2], strict=True)
        }
        return texts if len(texts) == len(self.forms) else None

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
        return json.dumps(value, ensure_ascii=False, indent=2 if self._is_indented[field] else None)


def object_in(answer: str) -> dict[str, Any] | None:
    """The JSON object in a text, whatever fence or chat stands around it."""
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))[0]
    return None


def _schema_of(form: Form, examples: Sequence[str]) -> dict[str, Any]:
    if form.kind == "json":
        return _schema_of_values([json.loads(text) for text in examples])
    return (
        {"type": "array", "items": {"type": "string"}}
        if form.kind == "tags"
        else {"type": "string"}
    )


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
