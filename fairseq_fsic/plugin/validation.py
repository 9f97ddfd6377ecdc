"""Scores over the captions of all batches and all ranks."""

from statistics import fmean

from torch import distributed

from fairseq_fsic.data.dataset import Split
from fairseq_fsic.metrics.measures import MEASURES


class Validation:
    def __init__(self) -> None:
        self.images: dict[int, tuple[str, list[str]]] = {}
        self.gaps: list[float] = []
        self.latest: dict[str, float] = {}  # the scores, which the next checkpoint keeps

    def add(self, split: Split, ids: list[int], captions: list[str], gaps: list[float]) -> None:
        self.images |= {
            i: (text, split.entries[i].captions) for i, text in zip(ids, captions, strict=True)
        }
        self.gaps += gaps

    def finish(self) -> dict[str, float]:
        ranks = [(self.images, self.gaps)]
        if distributed.is_initialized():
            ranks *= distributed.get_world_size()
            distributed.all_gather_object(ranks, (self.images, self.gaps))
        self.images, self.gaps = {}, []
        found = [one for _, one in sorted(item for images, _ in ranks for item in images.items())]
        stats: dict[str, float] = {}
        for measure in MEASURES:
            names = (measure.key + end for end in ("", "_low", "_high"))
            stats |= zip(names, measure(*zip(*found, strict=True)), strict=True)
        if gaps := [gap for _, own in ranks for gap in own]:
            stats["shuffle_gap"] = fmean(gaps)
        # Plain floats, since torch's weights_only refuses numpy's in a checkpoint.
        return {name: round(value, 3) for name, value in stats.items()} | {"images": len(found)}
