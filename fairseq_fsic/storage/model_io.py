"""What checkpoints and exports record of a model's input and output."""

import base64
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from fairseq_fsic.data.vocabulary import Vocabulary, parse_vocabulary
from fairseq_fsic.encoders.identity import Identity, describe
from fairseq_fsic.errors import InputError

if TYPE_CHECKING:  # captioning from an export needs no h5py
    from fairseq_fsic.storage.dataset import PreparedData


@dataclass(frozen=True)
class ModelIO:
    """What a model reads and what it writes."""

    vocabulary: Vocabulary
    encoder: Identity | None
    feature_size: int
    second: dict[str, Any] | None = None  # a second decoder's record, and its settings as "model"

    @classmethod
    def of(cls, data: "PreparedData") -> "ModelIO":
        return cls(data.vocabulary, data.store.encoder, data.store.size)

    def record(self) -> dict[str, Any]:
        return {
            "vocabulary": self.vocabulary.kind,
            "vocabulary_base64": base64.b64encode(self.vocabulary.serialized).decode(),
            "encoder": self.encoder and asdict(self.encoder),
            "feature_size": self.feature_size,
            "second": self.second,
        }

    @classmethod
    def parse(cls, record: dict[str, Any], moved_to: str | None = None) -> "ModelIO":
        """`moved_to` is the new place of a pretrained model."""
        serialized = base64.b64decode(record["vocabulary_base64"])
        vocabulary = parse_vocabulary(record["vocabulary"], serialized, moved_to)
        encoder = Identity.parse(record["encoder"])
        return cls(vocabulary, encoder, record["feature_size"], record.get("second"))

    def require_features(self, data: "PreparedData") -> None:
        if (self.encoder, self.feature_size) != (data.store.encoder, data.store.size):
            raise InputError(
                f"{data.path}: has {data.store.size} features from {describe(data.store.encoder)}, "
                f"but the model was trained on {self.feature_size} from {describe(self.encoder)}"
            )

    def require(self, data: "PreparedData") -> None:
        self.require_features(data)
        if self.vocabulary.symbols != data.vocabulary.symbols:
            raise InputError(f"{data.path}: has another vocabulary than the model was trained with")
