"""Watching a run: its progress, how well the pairs fit, and what the teachers write."""

import math
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import distributed

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.common.records import TRAINING, record
from fairseq_fsic.criterions.self_distillation import DistillationSettings, pseudo_captions
from fairseq_fsic.criterions.term import Step, Term
from fairseq_fsic.data.batching import as_batch, stored_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.readers.images import load_image
from fairseq_fsic.tasks.resume import has_fitted

if TYPE_CHECKING:
    from fairseq_fsic.tasks.few_shot_caption import FewShotCaptionTask

IMAGES, SIDE = 4, 224  # whose pseudo captions are logged
PACED = 3  # updates by which the time is judged
_GIVEN_BY = {
    "pairs": "captioned images",
    "images": "unpaired images and an --unpaired-image-batch-size above 0",
    "captions": "unpaired captions and an --unpaired-caption-batch-size above 0",
    "labels": "--labels or a --labeller",
}


class Monitor:
    def __init__(self, task: "FewShotCaptionTask") -> None:
        self.task = task
        self.distillation: DistillationSettings | None = None  # if the run makes pseudo captions
        self.users_terms: list[Term] = []
        self.paired_losses: list[float] = []  # of each update, if the run stops once they fit
        self._active: set[str] = set()
        self._updates_seen = 0  # a resumed run has not seen all
        self._began: tuple[int, float] | None = None  # an update, and the time
        self._reported_at = -math.inf

    @property
    def has_fitted(self) -> bool:
        task = self.task
        return has_fitted(self.paired_losses, task.cfg, task.data)

    def before_update(self, model: CaptionModel, sample: dict[str, Any], update: int) -> None:
        """A user's term must not be left out in silence."""
        self._report(update)
        for term in self.users_terms:
            step = Step(model, as_batch(sample), update, self.task.cfg.seed)
            if (lacking := term.lacking(step)) and term.weight(step):
                raise InputError(f"the term {term.name!r} needs {_GIVEN_BY[lacking[0]]}")

    def after_update(self, model: CaptionModel, done: int) -> None:
        task = self.task
        is_last = done == task.cfg.max_update
        if is_last:
            self._report(done)
        is_first_rank = not (distributed.is_initialized() and distributed.get_rank())
        is_due = is_last or done % task.settings.updates_per_epoch == 0
        if self.distillation and is_due and is_first_rank:
            rows, board = task.streams().images.first(0), task.cfg.tensorboard_logdir
            log_pseudo_captions(model, task.data, rows, self.distillation, done, board)
        self._warn_if_long(done)

    def take_losses(self, logs: list[dict[str, Any]]) -> None:
        """Of one update, from all processes."""
        self._active.update(name for log in logs for name in log)
        self._updates_seen += 1
        if self.task.settings.stop_at_fit and "loss_pairs" in logs[0]:
            total, batches = (
                sum(float(log[key]) for log in logs) for key in ("loss_pairs", "batches")
            )
            self.paired_losses.append(total / batches)
        if self._updates_seen == self.task.cfg.max_update or self.has_fitted:
            for term in self.users_terms:
                if f"loss_{term.name}" not in self._active:
                    record("note", text=f"The term {term.name!r} was never active in this run.")

    def after_validation_step(self, sample: dict[str, Any]) -> None:
        if self.task.data.has_requests and not sample.get("dummy"):  # others take only a moment
            done, total = int(sample["id"][-1]) + 1, len(self.task.dataset(sample["split"]))
            record("progress", job="Validating", unit="image", done=done, total=total)

    def _warn_if_long(self, done: int) -> None:
        """fairseq says nothing of the time, and the defaults are the paper's, which suit a GPU."""
        self._began = first, since = self._began or (done, time.monotonic())
        if done == first + PACED:
            left = (time.monotonic() - since) / PACED * (self.task.cfg.max_update - done)
            if left > 3600:
                record("note", text=f"At this pace, training will take about {in_words(left)}.")

    def _report(self, done: int) -> None:
        total = self.task.cfg.max_update
        if time.monotonic() - self._reported_at > 1 or done == total:
            record("progress", job=TRAINING, unit="update", done=done, total=total or None)
            self._reported_at = time.monotonic()


def log_pseudo_captions(
    model: CaptionModel,
    data: PreparedData,
    rows: np.ndarray,
    settings: DistillationSettings,
    update: int,
    tensorboard: str | None,
) -> None:
    rows = np.sort(rows[:IMAGES])
    unpaired = data.parts["unpaired"]
    entries = [unpaired.entries[i] for i in np.flatnonzero(np.isin(unpaired.rows, rows))]
    found = pseudo_captions(model, next(stored_images(data, rows)).to(model.device), settings)
    captions = [
        [[data.vocabulary.decode(ids), round(w, 3)] for ids, w in zip(*image, strict=True) if w]
        for image in zip(found.tokens.tolist(), found.weights.tolist(), strict=True)
    ]
    names = [entry.name for entry in entries]
    record("pseudo_captions", num_updates=update, images=dict(zip(names, captions, strict=True)))
    if not tensorboard:
        return
    from torch.utils.tensorboard import SummaryWriter

    with closing(SummaryWriter(f"{tensorboard}/pseudo_captions")) as writer:
        for number, (entry, own) in enumerate(zip(entries, captions, strict=True), 1):
            lines = "\n".join(f"    {weight:.2f}  {text!r}" for text, weight in own)  # as code
            writer.add_text(f"image {number}", lines, update)
            with suppress(InputError):  # it may have been given only as features
                picture = np.array(load_image(str(entry.path), SIDE))
                writer.add_image(f"image {number}", picture, update, dataformats="HWC")
