"""Everything about a trained model but its weights."""

import base64
from dataclasses import asdict, dataclass
from typing import Any

from fairseq_fsic.core.model import CaptionModel, ModelSettings
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.vocabulary import Vocabulary, parse_vocabulary
from fairseq_fsic.decoders.registry import architecture
from fairseq_fsic.encoders.identity import Identity, describe
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import read_settings


@dataclass(frozen=True)
class Interface:
    """What a model reads and what it writes."""

    vocabulary: Vocabulary
    encoder: Identity | None
    feature_size: int

    @classmethod
    def of(cls, data: PreparedData) -> "Interface":
        return cls(data.vocabulary, data.store.encoder, data.store.size)

    def record(self) -> dict[str, Any]:
        return {
            "vocabulary": self.vocabulary.kind,
            "vocabulary_base64": base64.b64encode(self.vocabulary.serialized).decode(),
            "encoder": self.encoder and asdict(self.encoder),
            "feature_size": self.feature_size,
        }

    @classmethod
    def parse(cls, record: dict[str, Any]) -> "Interface":
        serialized = base64.b64decode(record["vocabulary_base64"])
        vocabulary = parse_vocabulary(record["vocabulary"], serialized)
        return cls(vocabulary, Identity.parse(record["encoder"]), record["feature_size"])

    def require_features(self, data: PreparedData) -> None:
        if (self.encoder, self.feature_size) != (data.store.encoder, data.store.size):
            raise InputError(
                f"{data.path}: has {data.store.size} features from {describe(data.store.encoder)}, "
                f"but the model was trained on {self.feature_size} from {describe(self.encoder)}"
            )

    def require(self, data: PreparedData) -> None:
        self.require_features(data)
        if self.vocabulary.symbols != data.vocabulary.symbols:
            raise InputError(f"{data.path}: has another vocabulary than the model was trained with")


def build_model(settings: dict[str, Any], interface: Interface) -> CaptionModel:
    """From fairseq's model configuration, in which `_name` is the architecture."""
    own, decoder = read_settings(ModelSettings, settings), architecture(settings["_name"])
    sizes = len(interface.vocabulary), interface.feature_size
    students = [decoder.build(settings, *sizes) for _ in range(own.ensemble_size)]
    return CaptionModel(students, own, interface.feature_size)
