"""Parquet, as the Hugging Face hub stores data sets: an image is a name, or its bytes."""

from collections.abc import Iterator
from typing import Any

from fairseq_fsic.common.errors import InputError, require_extra
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.json_files import record_rows
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.text import UserFile


def is_parquet(file: UserFile) -> bool:
    return file.content.startswith(b"PAR1\x15")


def read_parquet(file: UserFile, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    return record_rows(str(file.path), _records(file), options, findings)


def _records(file: UserFile) -> Iterator[dict[str, Any]]:
    require_extra("parquet", f"{file.path}: reading Parquet", "pyarrow")
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content)).iter_batches(
            256
        ):
            yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{file.path}: a damaged Parquet file: {error}") from error
