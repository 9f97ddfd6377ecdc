"""What `prepare` is asked to do. The command line documents each field."""

from dataclasses import dataclass
from pathlib import Path

from fairseq_fsic.readers.rows import ReadOptions


@dataclass(frozen=True)
class Request:
    pairs: tuple[Path, ...]
    out: Path
    images: Path | None = None
    unpaired_images: tuple[Path, ...] = ()
    unpaired_captions: tuple[Path, ...] = ()
    valid: Path | None = None
    test: Path | None = None
    paired_fraction: float | None = None
    encoder: str | None = None
    grid: int = 0
    crop: bool = False
    features: Path | None = None
    text_features: Path | None = None
    vocabulary: str = "sentencepiece"
    vocabulary_size: int = 4000
    min_count: int = 6
    max_tokens: int = 64
    strict: bool = False
    shard: tuple[int, int] | None = None  # counted from 0, and their number
    device: str | None = None
    reading: ReadOptions = ReadOptions()  # noqa: RUF009 (it is frozen)
    precision: str = "auto"
    max_corpus: int = 0
