"""Reading users' files, within stated limits. Each is read once, so a pipe will do."""

import codecs
import gzip
import io
import json
import re
import shlex
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_fsic.common.errors import InputError

MAX_BYTES = 2**31
MAX_LINE = 200_000  # characters in a line of a table, a list or a corpus
MAX_NESTING = 32  # levels of JSON
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's mark, which is the start of this one
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {  # by the file's first bytes
    rb"\{\\rtf": "an RTF document. Save it as plain text",
    rb"%PDF-": "a PDF document. Save it as plain text",
    rb"\xd0\xcf\x11\xe0": "an old or a locked Office file. Save it as CSV or a plain .xlsx",
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]": (
        "an archive or a document. Unpack an archive, and give its folder or its files. "
        "If it is a table, save it as CSV or .xlsx"
    ),
    rb"\xff\xd8\xff|\x89PNG": "an image. Give the folder that it is in",
}


def advice_for(start: bytes) -> str | None:
    """What to do with a file that begins so, if it is of a known kind that is not text."""
    return next((text for kind, text in _NOT_TEXT.items() if re.match(kind, start, re.S)), None)


class UserFile:
    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self.path, self.encoding = path, encoding
        try:
            with path.open("rb") as file:
                self.content = self._within_limit(file, path.stat().st_size)
            if self.content.startswith(b"\x1f\x8b"):
                self.content = self._within_limit(gzip.GzipFile(fileobj=io.BytesIO(self.content)))
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error

    def _within_limit(self, file: Any, size: int = 0) -> bytes:
        content = io.BytesIO()  # in pieces, as `read(n)` sets aside all n bytes at once
        while max(size, content.tell()) <= MAX_BYTES:
            if not content.write(file.read(2**20)):
                return content.getvalue()
        raise InputError(f"{self.path}: more than 2 GB. Split it into several files")

    @cached_property
    def text(self) -> str:
        """With one kind of line end. A byte order mark states the encoding."""
        if advice := advice_for(self.content):
            raise InputError(f"{self.path}: {advice}")
        marked = (name for mark, name in _MARKS.items() if self.content.startswith(mark))
        encoding = next(marked, self.encoding)
        try:
            text = _one_line_end(self.content.decode(encoding)).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            before = _one_line_end(self.content[: error.start].decode(encoding, "replace"))
            byte = self.content[error.start]
            raise self._misread(before, f"the byte {byte:#x} is not {encoding}", "cp1252") from None
        if "\0" in text:
            raise self._misread(text.partition("\0")[0], "has NUL bytes", "utf-16-le")
        return text

    def _misread(self, before: str, cause: str, likely: str) -> InputError:
        line, flag = before.count("\n") + 1, shlex.quote(f"{self.path}={likely}")
        return InputError(
            f"{self.path}, line {line}: {cause}. Name this file's encoding, as in --encoding {flag}"
        )

    @cached_property
    def lines(self) -> list[str]:
        lines = self.text.removesuffix("\n").split("\n")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{self.path}, line {number}: longer than {MAX_LINE:,} characters")
        return lines

    @property
    def is_json(self) -> bool:
        named = self.path.suffix.lower() in (".json", ".jsonl") and self.text.startswith('"')
        return named or bool(re.match(r"""\s*(\{\s*["'}]|\[\s*["\[\]{])""", self.text))

    def json_values(self) -> list[Any]:
        """One for JSON, one a line for JSON Lines."""
        text, values, end = self.text.rstrip(), [], 0
        decoder = json.JSONDecoder(object_pairs_hook=self._without_repeats)
        too_deep = InputError(f"{self.path}: JSON nested more than {MAX_NESTING} levels deep")
        try:
            while end < len(text):
                while text[end].isspace():
                    end += 1
                value, end = decoder.raw_decode(text, end)
                values.append(value)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise InputError(f"{self.path}: not valid JSON: {error}") from error
        level: list[Any] = [values]
        for _ in range(MAX_NESTING + 1):
            children = (c for v in level for c in (v.values() if isinstance(v, dict) else v))
            level = [child for child in children if isinstance(child, dict | list)]
        if level:
            raise too_deep
        return values

    @staticmethod
    def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Python would keep only the last value of a repeated key."""
        found = dict(pairs)
        for key, value in pairs if len(found) < len(pairs) else ():
            if value != found[key]:
                raise ValueError(f"the key {key!r} has two values. Put them in a list")
        return found


def _one_line_end(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
