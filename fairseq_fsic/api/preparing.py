from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import READING, Place, reading_of, take
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.common.ranks import ranks
from fairseq_fsic.data import pipeline
from fairseq_fsic.data.request import Request
from fairseq_fsic.readers.memory import given


@dataclass(frozen=True)
class Prepared:
    """It stands for its folder wherever a path is taken."""

    path: Path
    counts: dict[str, int]
    vocabulary_size: int
    encoder: str
    alignment: dict[str, float] | None  # how well the encoder's text side understands the captions
    findings: dict[str, list[str]]  # of the data check, by kind

    def __fspath__(self) -> str:
        return str(self.path)


def prepare(
    pairs: Any = None,
    *,
    out: Place,
    distributed: bool = False,
    progress: Listener | None = None,
    **options: Any,
) -> Prepared:
    """Check the data, learn the vocabulary and extract features. `options` are the flags."""
    options |= {"pairs": pairs, "reading": reading_of(**take(options, *READING))}
    for name in ("pairs", "unpaired_images", "unpaired_captions"):
        options[name] = given(name, options.get(name))
    for name in ("valid", "test"):
        first, *others = given(name, options.get(name)) or [None]
        options[name] = first
        if others:
            raise InputError(f"{name}: takes one file or folder")
    for name in ("images", "features", "text_features"):
        options[name] = options.get(name) and Path(options[name])
    request = Request(Path(out), **options)
    with reporting_to(progress), ranks(distributed) as rank:
        if rank.count > 1:
            if request.shard:
                raise InputError("under torchrun, each rank is a shard. Leave out --shard")
            pipeline.prepare(replace(request, shard=(rank.own, rank.count)))
            rank.gather(None)
        manifest = rank.gather({} if rank.own else pipeline.prepare(request))[0]
    fields = ("counts", "vocabulary_size", "encoder", "alignment", "findings")
    return Prepared(request.out, **{name: manifest[name] for name in fields})
