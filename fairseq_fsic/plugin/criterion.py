"""The criterion `self_distillation`: settings in, the core objective, logs out."""

from typing import Any

import torch
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY, FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_fsic.assembly.inner_scale import scaled_to
from fairseq_fsic.assembly.objective import ObjectiveSettings, added_terms, build_objective
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LISTENERS, TERMS
from fairseq_fsic.common.records import record
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.common.symbols import PAD
from fairseq_fsic.core.terms.term import Step
from fairseq_fsic.data.batching import as_batch
from fairseq_fsic.plugin.flags import set_flags

_COUNTS = ("batches", "ntokens", "nsentences")
_GIVEN_BY = {
    "pairs": "captioned images",
    "images": "unpaired images and an --unpaired-image-batch-size above 0",
    "captions": "unpaired captions and an --unpaired-caption-batch-size above 0",
    "labels": "--labels or a --labeller",
}


@register_criterion("self_distillation", dataclass=FairseqDataclass)
class SelfDistillationCriterion(FairseqCriterion):
    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        settings = scaled_to(read_settings(ObjectiveSettings, cfg), task.inner_size)
        self.added = added_terms(cfg)
        self.objective = build_objective(settings, task.cfg.seed, self.added)
        self.unused, self.last = {term.name for term in self.added}, task.cfg.max_update - 1
        self.seen = 0  # updates; a resumed run has not seen all

    def forward(
        self, model: nn.Module, sample: dict[str, Any], update: int
    ) -> tuple[Tensor, int, dict[str, Any]]:
        batch = as_batch(sample)
        loss, terms = model(self.objective, batch, update)
        self._check_added(Step(model.core, batch, update, self.objective.seed), terms)
        tokens = batch.tokens if batch.paired_tokens is None else batch.paired_tokens
        assert tokens is not None
        logs = {
            "loss": loss.detach(),
            "batches": 1,
            "ntokens": tokens.ne(PAD).sum(),
            "nsentences": len(tokens),
        }
        losses = {f"loss_{name}": term.detach() for name, term in terms.items()}
        # Each term is already a mean, so fairseq should average over batches and nothing else.
        return loss, 1, logs | losses | self.objective.logged

    def _check_added(self, step: Step, terms: dict[str, Tensor]) -> None:
        """A user's term must not be left out in silence."""
        self.unused, self.seen = self.unused - set(terms), self.seen + 1
        for term in self.added:
            if (lacking := term.lacking(step)) and term.weight(step):
                raise InputError(f"the term {term.name!r} needs {_GIVEN_BY[lacking[0]]}")
        while self.unused and self.seen > step.update == self.last:
            record("note", text=f"The term {self.unused.pop()!r} was never active in this run.")

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        batches = sum(float(log["batches"]) for log in logging_outputs)
        names = dict.fromkeys(n for log in logging_outputs for n in log if n not in _COUNTS)
        totals = {
            name: torch.as_tensor(sum(log.get(name, 0) for log in logging_outputs)).double()
            for name in names
        }
        read = torch.stack(list(totals.values())).tolist()  # one wait for the GPU
        for key, total in zip(totals, read, strict=True):
            metrics.log_scalar(key, total / batches, batches, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True  # fairseq's other way to gather them needs a GPU


def register_flags() -> None:
    parts = [ObjectiveSettings, *(term.settings for term in TERMS.values())]
    cls = SelfDistillationCriterion
    set_flags("criterion", "self_distillation", cls, CRITERION_DATACLASS_REGISTRY, parts)


register_flags()
LISTENERS.append(register_flags)
