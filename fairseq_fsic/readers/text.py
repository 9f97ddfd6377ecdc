"""Reading users' text files, within stated limits."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from fairseq_fsic.errors import InputError

MAX_LINE = 10_000  # characters in a line of a table, a list or a corpus
MAX_NESTING = 32  # levels of JSON


@contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open plain or gzipped text. A failure while reading becomes an `InputError`."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{path}: a workbook or an archive. Save it as CSV (UTF-8)")
        opener = gzip.open if magic.startswith(b"\x1f\x8b") else open
        with opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding) as text:
            yield text
    except UnicodeError as error:
        raise InputError(
            f"{path}: not {encoding} text. Name its encoding with --encoding, such as cp1252"
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Every line, with its line end."""
    with open_text(path, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line.rstrip("\n")) > MAX_LINE:
                raise InputError(f"{path}, line {number}: longer than {MAX_LINE:,} characters")
            if "\0" in line:
                raise InputError(
                    f"{path}, line {number}: has NUL bytes. If it is text, name its encoding "
                    "with --encoding, such as utf-16"
                )
            yield line


def read_json(path: Path, encoding: str = "utf-8") -> list[Any]:
    """The values in a file: one for JSON, one a line for JSON Lines."""
    with open_text(path, encoding) as file:
        text = file.read().rstrip()
    decoder, values, end = json.JSONDecoder(), [], 0
    too_deep = InputError(f"{path}: JSON nested more than {MAX_NESTING} levels deep")
    try:
        while end < len(text):
            while text[end].isspace():
                end += 1
            value, end = decoder.raw_decode(text, end)
            values.append(value)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    level: list[Any] = [values]
    for _ in range(MAX_NESTING + 1):
        children = (c for v in level for c in (v.values() if isinstance(v, dict) else v))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return values
