"""From what stands in a caption's place to captions."""

import ast
import json
import re
from collections.abc import Iterable, Iterator

from fairseq_fsic.data.words import clean
from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.findings import Findings

# As pandas, R, databases and spreadsheets write them.
MISSING = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
MISSING |= {"#N/A", "#NV", "#NAME?", "#REF!", "#VALUE!", "#NULL!", "#NUM!", "#DIV/0!", "#ERROR!"}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)*\]")  # numpy prints no commas
_SURROGATE = re.compile("[\ud800-\udfff]")


def captions_in(values: Iterable[object], where: str, findings: Findings) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict):
            value = next((value[key] for key in ("raw", "caption", "text") if key in value), value)
        if isinstance(value, str) and _LIST.fullmatch(value.strip()):
            value = [_unquoted(item) for item in re.findall(_QUOTED, value)]
        if isinstance(value, list):
            yield from captions_in(value, where, findings)
        elif isinstance(value, str | float) and str(value).strip() in MISSING:
            findings.add("cells that stand for a missing value, left out", f"{value} ({where})")
        elif not isinstance(value, str | None):
            raise InputError(f"{where}: a caption must be text, not {str(value)[:60]}")
        elif text := clean(_SURROGATE.sub("", value or "")):
            if _SURROGATE.search(value or ""):
                findings.add("captions with half a character, kept without it", where)
            yield text


def _unquoted(item: str) -> str:
    try:
        return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    except (ValueError, SyntaxError):
        return item[1:-1]
