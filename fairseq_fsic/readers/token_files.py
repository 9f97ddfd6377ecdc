"""Flickr's `name.jpg#0<TAB>caption`, with the lists of its splits beside it."""

import re
from collections.abc import Iterator

from fairseq_fsic.common.entries import file_key
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.text import UserFile

_LINE = re.compile(r"\s*([^\t,;|]+?\.[\w.]+)#(?:[a-z]+#)?\d+(?:[\t ](.*))?$")


def is_token_file(file: UserFile) -> bool:
    return any(map(_LINE.match, [line for line in file.lines[:50] if line.strip()][:5]))


def read_token_file(file: UserFile, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    splits = {
        file_key(name): split
        for split in ("train", "dev", "test")
        for listing in file.path.parent.glob(f"*.{split}Images.txt")
        for name in options.open(listing).lines
    }
    for number, line in enumerate(file.lines, 1):
        where = f"{file.path}, line {number}"
        if not (match := _LINE.match(line)):
            if line.strip():
                findings.add("lines not of the form 'name#0 caption', left out", where)
        elif splits and file_key(match[1]) not in splits:
            findings.add("captions of images in no split list, left out", f"{match[1]} ({where})")
        else:
            yield Row(where, match[1], [match[2]], splits.get(file_key(match[1])))
