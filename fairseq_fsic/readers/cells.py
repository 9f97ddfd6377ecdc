"""From what stands in a cell to captions, or to the names of images."""

import ast
import json
import re
from collections.abc import Iterable, Iterator

from fairseq_fsic.common.entries import MISSING
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import SUFFIXES, is_image_name
from fairseq_fsic.readers.markup import without_markup
from fairseq_fsic.text.words import tidy

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)*\]")  # numpy prints no commas
_SURROGATE = re.compile("[\ud800-\udfff]")
_LABEL_STUDIO = re.compile(r'\{\s*"text":\s*(\[.*\])\s*\}')  # several captions in its CSV
_NAME_END = "|".join(map(re.escape, SUFFIXES))
_SEVERAL = re.compile(
    rf"(\S.*?(?:{_NAME_END})(?:\?[^\s,;|]*)?)(?:\s*[,;|\n]\s*|\s+(?=https?://)|$)", re.IGNORECASE
)

MAX_CAPTION = 20_000  # characters


def captions_in(
    values: Iterable[object], where: str, findings: Findings, literal: bool = False
) -> Iterator[str]:
    """A `literal` cell is one caption as it stands, even if it looks like a list or like HTML."""
    for value in values:
        if isinstance(value, dict):
            value = next((value[key] for key in ("raw", "caption", "text") if key in value), value)
        if isinstance(value, str) and not literal:
            value = _as_list(value)
        if isinstance(value, list):
            yield from captions_in(value, where, findings, literal)
        elif isinstance(value, str | float) and str(value).strip() in MISSING and not literal:
            findings.add("cells that stand for a missing value, left out", f"{value} ({where})")
        elif not isinstance(value, str | None):
            raise InputError(f"{where}: a caption must be text, not {str(value)[:60]}")
        elif text := _text_of(value or "", where, findings, literal):
            yield text


def names_in(cell: object) -> list[object]:
    """The images that a cell names: one, a list, or several with separators between them."""
    if isinstance(cell, str):
        cell = _as_list(cell)
    if isinstance(cell, str):
        names, end = list[object](), 0
        while found := _SEVERAL.match(cell, end):
            names.append(found[1])
            end = found.end()
        return names if names[1:] and end == len(cell) else [cell]
    return cell if isinstance(cell, list) and cell else [cell]


def names_a_file(cell: str) -> bool:
    return is_image_name(cell) or bool(re.fullmatch(r"https?://\S+", cell))


def _text_of(value: str, where: str, findings: Findings, literal: bool) -> str:
    if len(value) > MAX_CAPTION:
        raise InputError(f"{where}: a caption longer than {MAX_CAPTION:,} characters")
    if _SURROGATE.search(value):
        findings.add("captions with half a character, kept without it", where)
        value = _SURROGATE.sub("", value)
    text = value if literal else without_markup(value)
    if text != value:
        findings.remark("captions in HTML, kept without the markup", where)
    return tidy(text)


def _as_list(cell: str) -> str | list[str]:
    inner = match[1] if (match := _LABEL_STUDIO.fullmatch(cell.strip())) else cell.strip()
    if _LIST.fullmatch(inner):
        return [_unquoted(item) for item in re.findall(_QUOTED, inner)]
    return cell


def _unquoted(item: str) -> str:
    try:
        return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    except (ValueError, SyntaxError):
        return item[1:-1]
