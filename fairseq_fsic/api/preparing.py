from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.ranks import ranks
from fairseq_fsic.data.pipeline import prepare_files, repeatable
from fairseq_fsic.settings import PrepareSettings, command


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


@command(PrepareSettings, "pairs")
def prepare(settings: PrepareSettings) -> Prepared:
    """Check the data, learn the vocabulary and extract features."""
    settings = repeatable(settings)
    with ranks(settings.distributed) as rank:
        if rank.count > 1:
            if settings.shard:
                raise InputError("under torchrun, each rank is a shard. Leave out --shard")
            prepare_files(replace(settings, shard=(rank.own, rank.count)))
            rank.gather(None)
        manifest = rank.gather({} if rank.own else prepare_files(settings))[0]
    names = ("counts", "vocabulary_size", "encoder", "alignment", "findings")
    return Prepared(Path(settings.out), **{name: manifest[name] for name in names})
