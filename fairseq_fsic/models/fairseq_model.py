"""The fairseq model, registered once for each decoder."""

from pathlib import Path
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models import (
    ARCH_MODEL_REGISTRY,
    MODEL_DATACLASS_REGISTRY,
    BaseFairseqModel,
    register_model,
)
from omegaconf import DictConfig
from torch import Tensor

from fairseq_fsic import upgrade
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LISTENERS, SCORERS
from fairseq_fsic.common.fairseq_flags import set_flags
from fairseq_fsic.models.batches import Batch
from fairseq_fsic.models.build import build_model
from fairseq_fsic.models.caption_model import CaptionModel, ModelSettings
from fairseq_fsic.models.registry import ARCHITECTURES, load_decoders
from fairseq_fsic.tasks.finetuning import Weights


class FewShotCaptionModel(BaseFairseqModel):
    def __init__(self, core: CaptionModel, reranks: bool) -> None:
        super().__init__()
        self.core, self.reranks = core, reranks
        self.adopted: Weights | None = None  # stands in for what --finetune-from-model loads

    def load_state_dict(self, state_dict: dict[str, Tensor], *rest: Any, **more: Any) -> Any:
        weights = self.adopted or upgrade.weights(state_dict, self.reranks, "core.")
        return super().load_state_dict(weights, *rest, **more)

    @classmethod
    def build_model(cls, cfg: DictConfig, task: Any) -> "FewShotCaptionModel":
        core = build_model({str(key): value for key, value in cfg.items()}, task.interface)
        return cls(core, not (task.trains or task.settings.no_rerank))

    @classmethod
    def from_pretrained(
        cls, model_name_or_path: str, checkpoint_file: str = "", *data: Any, **unused: Any
    ) -> Any:
        """fairseq's own hub interface takes text, so this gives ours, which takes images."""
        from fairseq_fsic.captioners.base import Captioner

        return Captioner.load(Path(model_name_or_path, checkpoint_file))

    def forward(
        self, objective: Any, batch: Batch, update: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        # The whole loss runs inside this call, which is where distributed wrappers hook in.
        return objective.forward(self.core, batch, update)


def register_architectures() -> None:
    for name, architecture in ARCHITECTURES.items():
        taken = ARCH_MODEL_REGISTRY.get(name)
        if taken is None:
            register_model(name, dataclass=FairseqDataclass)(type(name, (FewShotCaptionModel,), {}))
        elif not issubclass(taken, FewShotCaptionModel):
            raise InputError(f"fairseq already has an architecture named {name!r}")
        parts = [architecture.settings, ModelSettings, *(one.settings for one in SCORERS.values())]
        set_flags("model", name, ARCH_MODEL_REGISTRY[name], MODEL_DATACLASS_REGISTRY, parts)


register_architectures()
LISTENERS.append(register_architectures)
load_decoders()
