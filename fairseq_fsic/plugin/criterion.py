"""The criterion `self_distillation`: settings in, the core objective, logs out."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_fsic.assembly.inner_scale import scaled_to
from fairseq_fsic.assembly.objective import TERMS, ObjectiveSettings, build_objective
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.common.symbols import PAD
from fairseq_fsic.data.batching import as_batch


@dataclass
class SelfDistillationConfig(ObjectiveSettings, FairseqDataclass):
    pass


@register_criterion("self_distillation", dataclass=SelfDistillationConfig)
class SelfDistillationCriterion(FairseqCriterion):
    def __init__(self, cfg: SelfDistillationConfig, task: Any) -> None:
        super().__init__(task)
        settings = scaled_to(read_settings(ObjectiveSettings, cfg), task.inner_size)
        self.objective = build_objective(settings, task.cfg.seed)

    def forward(
        self, model: nn.Module, sample: dict[str, Any], update: int
    ) -> tuple[Tensor, int, dict[str, Any]]:
        batch = as_batch(sample)
        loss, terms = model(self.objective, batch, update)
        tokens = batch.tokens if batch.paired_tokens is None else batch.paired_tokens
        assert tokens is not None
        logs = {
            "loss": loss.detach(),
            "batches": 1,
            "ntokens": tokens.ne(PAD).sum(),
            "nsentences": len(tokens),
        }
        # Each term is already a mean, so fairseq should average over batches and nothing else.
        return loss, 1, logs | {name: term.detach() for name, term in terms.items()}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        batches = sum(float(log["batches"]) for log in logging_outputs)
        totals = {
            name if name == "loss" else f"loss_{name}": torch.as_tensor(sum(values)).double()
            for name in ("loss", *TERMS)
            if (values := [log[name] for log in logging_outputs if name in log])
        }
        read = torch.stack(list(totals.values())).tolist()  # one wait for the GPU
        for key, total in zip(totals, read, strict=True):
            metrics.log_scalar(key, total / batches, batches, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True  # fairseq's other way to gather them needs a GPU
