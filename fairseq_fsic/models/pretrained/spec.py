"""Which pretrained model is used, and how it is asked. Checkpoints and exports record this."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from fairseq_fsic import upgrade
from fairseq_fsic.common.settings import PRECISIONS, listed, setting
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.models.registry import DecoderSettings

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
QUICKER_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"  # where a time budget is short


@dataclass(frozen=True)
class Spec:
    source: ModelPlace
    prompt: str
    resolution: int
    context: str = ""  # the columns that come before the prompt, with commas between them
    lead: str | None = None  # the space before an answer; by default as in the chat template
    end: int | None = None  # the token that ends an answer; by default as in the chat template

    @property
    def columns(self) -> list[str]:
        return listed(self.context)

    def serialized(self) -> bytes:
        own = asdict(self)
        return json.dumps(own.pop("source")._asdict() | own).encode()

    @classmethod
    def of(cls, stored: dict[str, Any], source: ModelPlace) -> "Spec":
        """The recorded way of asking, for the model that is now at `source`."""
        own = {name: value for name, value in stored.items() if name not in ModelPlace._fields}
        return cls(source, **upgrade.pretrained_spec(own, source))


@dataclass
class PretrainedSettings(DecoderSettings):
    pretrained_model: str = setting(
        DEFAULT_MODEL, "the frozen model's name on the hub, or its folder"
    )
    pretrained_revision: str = setting(
        "", "the frozen model's commit on the hub; by default the cached one, or else the latest"
    )
    pretrained_precision: str = setting(
        "auto",
        "the frozen model's precision; auto is bf16 or 8 bits where that is faster",
        choices=PRECISIONS,
    )
    pretrained_resolution: int = setting(
        0,
        "about how many pixels a side the model sees, where its processor has a choice; 0 is one "
        "tile, or 512",
        least=0,
        most=4096,
    )
    pretrained_backend: str = setting(
        "auto",
        "reference runs the model's own forward; auto takes the fast path where that is equal",
        choices=("auto", "reference"),
    )
    prompt: str = setting("Write a short caption.", "what the frozen model is asked of each image")
    context: str = setting(
        "", "the columns of the tables that the model reads, such as title,place"
    )
    lora_rank: int = setting(8, "rank of the adapters", least=1, most=1024)

    @property
    def spec(self) -> Spec:
        source = ModelPlace.find(self.pretrained_model, self.pretrained_revision or None)
        return Spec(source, self.prompt, self.pretrained_resolution, self.context)
