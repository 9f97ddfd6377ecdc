"""Corpus CIDEr over the captions of all batches and all ranks."""

from typing import Any

from torch import distributed

from fairseq_fsic.metrics.scores import cider_by_image
from fairseq_fsic.storage.dataset import PreparedData


class Validation:
    def __init__(self, data: PreparedData) -> None:
        self.data = data
        self.captions: dict[tuple[str, int], str] = {}

    def add(self, sample: dict[str, Any], captions: list[str]) -> None:
        if not sample.get("dummy"):
            ids = ((sample["split"], i) for i in sample["id"].tolist())
            self.captions.update(zip(ids, captions, strict=True))

    def finish(self) -> dict[str, float]:
        ranks = [self.captions]
        if distributed.is_initialized():
            ranks *= distributed.get_world_size()
            distributed.all_gather_object(ranks, self.captions)
        self.captions = {}
        found = sorted(item for captions in ranks for item in captions.items())
        entries = self.data.split(found[0][0][0]).entries
        references = [entries[i].captions for (_, i), _ in found]
        scores = cider_by_image([text for _, text in found], references)
        # A plain float, since torch's weights_only refuses numpy's in a checkpoint.
        return {"cider": round(float(scores.mean()), 3), "images": len(found)}
