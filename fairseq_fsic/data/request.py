"""What `prepare` is asked to do, with its defaults. The command line documents each field."""

from dataclasses import dataclass
from pathlib import Path

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.memory import Given
from fairseq_fsic.readers.rows import ReadOptions

VOCABULARIES = ("sentencepiece", "words")


@dataclass(frozen=True)
class Request:
    out: Path
    pairs: tuple[Given, ...] = ()
    images: Path | None = None
    unpaired_images: tuple[Given, ...] = ()
    unpaired_captions: tuple[Given, ...] = ()
    valid: Given | None = None
    test: Given | None = None
    paired_fraction: float | None = None
    encoder: str | None = None
    grid: int = 0
    crop: bool = False
    features: Path | None = None
    text_features: Path | None = None
    drop_captions: bool = False
    vocabulary: str = "sentencepiece"
    vocabulary_size: int = 4000
    min_count: int = 6
    max_tokens: int | None = None
    max_corpus: int = 50_000
    strict: bool = False
    shard: tuple[int, int] | None = None  # counted from 0, and their number
    device: str | None = None
    precision: str = "auto"
    reading: ReadOptions = ReadOptions()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        for wrong, message in (
            (
                self.images and not self.images.is_dir(),
                f"{self.images}: is not a folder. If it is an archive, unpack it",
            ),
            (
                self.vocabulary not in VOCABULARIES,
                f"--vocabulary must be {' or '.join(VOCABULARIES)}",
            ),
            (not 0 < (self.paired_fraction or 1) <= 1, "--paired-fraction must be from 0 to 1"),
        ):
            if wrong:
                raise InputError(message)
