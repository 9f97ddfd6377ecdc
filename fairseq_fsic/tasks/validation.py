"""Scores over the captions of all batches and all ranks."""

from statistics import fmean
from typing import Any

from fairseq import checkpoint_utils
from fairseq.logging import metrics
from torch import distributed

from fairseq_fsic.evaluation.measures import MEASURES
from fairseq_fsic.evaluation.scores import overlap_scores, tokenised
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.image_use import MOST_PROMPTS, reference_losses, shuffle_gaps
from fairseq_fsic.tasks.config import TaskSettings
from fairseq_fsic.tasks.datasets import ImagesToCaption
from fairseq_fsic.tasks.generator import Generator
from fairseq_fsic.text.fields import texts_of

LOWER_IS_BETTER = ("loss",)
METRICS = (*(measure.key for measure in MEASURES), "bleu", "rouge", *LOWER_IS_BETTER)


class Validation:
    def __init__(self, settings: TaskSettings, metric: str) -> None:
        """`metric` chooses the best checkpoint."""
        self.settings, self.metric = settings, metric
        self.images: dict[int, tuple[str, list[str]]] = {}
        self.gaps: list[float] = []
        self.losses: list[float] = []  # of the references' tokens
        self.latest: dict[str, float] = {}  # the scores, which the next checkpoint keeps

    def step(self, model: CaptionModel, dataset: ImagesToCaption, sample: dict[str, Any]) -> None:
        """Caption a batch. Of several fields, the first counts."""
        if sample.get("dummy"):
            return
        search = model.default_search(not self.settings.no_rerank)
        best = [found[0] for found in Generator([model], search, self.settings).candidates(sample)]
        split, ids, field = dataset.split, sample["id"].tolist(), next(iter(model.forms))
        for i, one in zip(ids, best, strict=True):
            if references := texts_of(field, split.entries[i].captions):
                self.images[i] = one.text, references
        self.gaps += shuffle_gaps(model, dataset.data, split, ids)
        if dataset.data.has_requests and self.metric != "loss":
            ids = [i for i in ids if i < MOST_PROMPTS]
        self.losses += reference_losses(model, dataset.data, split, ids)

    def reduce_metrics(self, trains: bool) -> None:
        # Training reads the scores before `post_validate`, which fairseq-validate never calls.
        for name, value in (dict.fromkeys(METRICS, 0.0) if trains else self.finish()).items():
            metrics.log_scalar(name, value, round=3)

    def add_scores(self, stats: dict[str, Any]) -> None:
        stats.update(scores := self.finish())
        self.latest = scores | {"num_updates": stats["num_updates"]}
        epoch = self.settings.updates_per_epoch
        early = (stats["num_updates"] - 1) // epoch * epoch < self.settings.best_after_updates
        if early:  # the last epoch cannot compete, and fairseq keeps its record on this function
            vars(checkpoint_utils.save_checkpoint).pop("best", None)
        if stats.pop(key := f"best_{self.metric}", None) is not None and not early:
            choose = min if self.metric in LOWER_IS_BETTER else max
            stats[key] = choose(checkpoint_utils.save_checkpoint.best, stats[self.metric])

    def finish(self) -> dict[str, float]:
        ranks = [(self.images, self.gaps, self.losses)]
        if distributed.is_initialized():
            own, ranks = ranks[0], ranks * distributed.get_world_size()
            distributed.all_gather_object(ranks, own)
        self.images, self.gaps, self.losses = {}, [], []
        found = [one for _, one in sorted(item for images, *_ in ranks for item in images.items())]
        captions, references = zip(*found, strict=True)
        stats = {"loss": fmean(loss for *_, own in ranks for loss in own)}
        for measure in MEASURES:
            names = (measure.key + end for end in ("", "_low", "_high"))
            stats |= zip(names, measure(captions, references), strict=True)
        overlaps = overlap_scores(tokenised([[one] for one in captions]), tokenised(references))
        stats |= {"bleu": overlaps["Bleu_4"], "rouge": overlaps["ROUGE_L"]}
        if gaps := [gap for _, own, _ in ranks for gap in own]:
            stats["shuffle_gap"] = fmean(gaps)
        # Plain floats, since torch's weights_only refuses numpy's in a checkpoint.
        return {name: round(value, 3) for name, value in stats.items()} | {"images": len(found)}
