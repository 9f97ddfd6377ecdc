"""Captions without images: plain lines, or those of any format with captions."""

from collections.abc import Container, Iterable
from dataclasses import replace

from fairseq_fsic.common.entries import file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.captions import captions_of, split_of, structured_rows
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.memory import Given, InMemory, memory_rows
from fairseq_fsic.readers.rows import ReadOptions, Row


def read_corpus(
    path: Given, options: ReadOptions, findings: Findings, held_out: Container[str] = ()
) -> list[str]:
    """Without the captions of validation and test images, whose names are `held_out`."""
    options = replace(options, text_only=True)
    captions = []
    for row in _rows(path, options, findings):
        if (split := split_of(row)) in ("valid", "test") and row.captions:
            findings.add(f"{split} captions in the corpus, left out", row.where)
        elif isinstance(row.image, str) and file_key(row.image) in held_out:
            findings.add("captions of validation or test images in the corpus, left out", row.where)
        else:
            captions += captions_of(row, options, findings)
    if not captions:
        raise InputError("; ".join([f"{path}: has no captions", *findings.summary()]))
    return captions


def _rows(path: Given, options: ReadOptions, findings: Findings) -> Iterable[Row]:
    if isinstance(path, InMemory):
        return memory_rows(path, options, findings)
    file = options.open(path)
    if (rows := structured_rows(file, options, findings)) is not None:
        return rows
    return (Row(f"{path}, line {n}", None, [line]) for n, line in enumerate(file.lines, 1))
