"""Captions without images: plain lines, or those of any format with captions."""

from dataclasses import replace
from pathlib import Path

from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.captions import captions_of, split_of, structured_rows
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions, Row


def read_corpus(
    path: Path, options: ReadOptions | str, findings: Findings | None = None
) -> list[str]:
    """`options` may be just an encoding."""
    options = replace(ReadOptions(options) if isinstance(options, str) else options, text_only=True)
    file, findings, captions = options.open(path), findings or Findings(), []
    rows = structured_rows(file, options, findings)
    if rows is None:
        rows = (Row(f"{path}, line {n}", None, [line]) for n, line in enumerate(file.lines, 1))
    for row in rows:
        if (split := split_of(row)) in ("valid", "test") and row.captions:
            findings.add(f"{split} captions in the corpus, left out", row.where)
        else:
            captions += captions_of(row, findings)
    if not captions:
        raise InputError("; ".join([f"{path}: the file has no captions", *findings.summary()]))
    return captions
