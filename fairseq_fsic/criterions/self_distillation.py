"""The criterion `self_distillation`: settings in, the core objective, logs out."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_fsic.core.objective import TERMS, Objective, ObjectiveSettings
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import read_settings
from fairseq_fsic.symbols import PAD
from fairseq_fsic.tensors import as_batch


@dataclass
class SelfDistillationConfig(ObjectiveSettings, FairseqDataclass):
    pass


@register_criterion("self_distillation", dataclass=SelfDistillationConfig)
class SelfDistillationCriterion(FairseqCriterion):
    def __init__(self, cfg: SelfDistillationConfig, task: Any) -> None:
        super().__init__(task)
        settings = read_settings(ObjectiveSettings, cfg)
        if settings.distillation == "mutual" and task.model_settings.ensemble_size < 2:
            raise InputError("--distillation mutual needs an --ensemble-size of 2 or more")
        self.objective = Objective(settings, task.bridge, task.cfg.seed)

    def forward(
        self, model: nn.Module, sample: dict[str, Any], update: int
    ) -> tuple[Tensor, int, dict[str, Any]]:
        batch = as_batch(sample)
        self.objective.to(batch.owners.device)  # distributed fairseq moves only parameters
        loss, terms = model(self.objective, batch, update)
        logs = {
            "loss": loss.detach(),
            "batches": 1,
            "ntokens": batch.paired_tokens.ne(PAD).sum(),
            "nsentences": len(batch.owners),
        }
        # Each term is already a mean, so fairseq should average over batches and nothing else.
        return loss, 1, logs | {name: term.detach() for name, term in terms.items()}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        batches = sum(float(log["batches"]) for log in logging_outputs)
        for name in ("loss", *TERMS):
            if values := [float(log[name]) for log in logging_outputs if name in log]:
                key = name if name == "loss" else f"loss_{name}"
                metrics.log_scalar(key, sum(values) / batches, batches, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True  # fairseq's other way to gather them needs a GPU
