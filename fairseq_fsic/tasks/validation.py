"""Scores over the captions of all batches and all ranks."""

from statistics import fmean
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.logging import metrics
from torch import Tensor, distributed

from fairseq_fsic.evaluation.measures import MEASURES
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.image_use import shuffle_gaps
from fairseq_fsic.tasks.config import TaskSettings
from fairseq_fsic.tasks.datasets import ImagesToCaption
from fairseq_fsic.tasks.generator import Generator
from fairseq_fsic.text.fields import texts_of


class Validation:
    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings
        self.images: dict[int, tuple[str, list[str]]] = {}
        self.gaps: list[float] = []
        self.latest: dict[str, float] = {}  # the scores, which the next checkpoint keeps

    def step(self, model: CaptionModel, dataset: ImagesToCaption, sample: dict[str, Any]) -> Tensor:
        """Caption a batch, and give its loss. Of several fields, the first counts."""
        search = model.default_search(not self.settings.no_rerank)
        best = [found[0] for found in Generator([model], search, self.settings).candidates(sample)]
        if not sample.get("dummy"):
            split, ids, field = dataset.split, sample["id"].tolist(), next(iter(model.forms))
            for i, one in zip(ids, best, strict=True):
                if references := texts_of(field, split.entries[i].captions):
                    self.images[i] = one.text, references
            self.gaps += shuffle_gaps(model, dataset.data, split, ids)
        return -torch.tensor([value for one in best for value in one.log_probs]).mean()

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], trains: bool) -> None:
        for logs in logging_outputs:
            metrics.log_scalar("loss", float(logs["valid_loss"] / logs["batches"]), round=3)
        # Training reads the scores before `post_validate`, which fairseq-validate never calls.
        blanks = {measure.key: 0.0 for measure in MEASURES}
        for name, value in (blanks if trains else self.finish()).items():
            metrics.log_scalar(name, value, round=3)

    def add_scores(self, stats: dict[str, Any]) -> None:
        stats.update(scores := self.finish())
        self.latest = scores | {"num_updates": stats["num_updates"]}
        epoch = self.settings.updates_per_epoch
        early = (stats["num_updates"] - 1) // epoch * epoch < self.settings.best_after_updates
        if early:  # the last epoch cannot compete, and fairseq keeps its record on this function
            vars(checkpoint_utils.save_checkpoint).pop("best", None)
        for key in (measure.key for measure in MEASURES if f"best_{measure.key}" in stats):
            best = stats.pop(f"best_{key}")
            if not early:
                stats[f"best_{key}"] = max(best, stats[key])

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
