"""What checkpoints and exports record of a model's input and output."""

import base64
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.identity import Identity, describe
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary, parse_pretrained
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.vocabulary import Vocabulary, learned_vocabulary

if TYPE_CHECKING:  # captioning from an export needs no h5py
    from fairseq_fsic.data.dataset import PreparedData


_FORMS = TypeAdapter(dict[str, Form])


def parse_vocabulary(kind: str, serialized: bytes, moved_to: str | None = None) -> Vocabulary:
    """`moved_to` is the new place of the model that it belongs to."""
    if kind == PretrainedVocabulary.kind:
        return parse_pretrained(serialized, moved_to)
    return learned_vocabulary(kind, serialized)


def with_vocabulary(record: dict[str, Any], ours: Vocabulary) -> dict[str, Any]:
    """A pretrained model may have moved since the record was made. Ours was checked against it."""
    if ours.learned or record["vocabulary"] != ours.kind:
        return record
    return record | {"vocabulary_base64": base64.b64encode(ours.serialized)}


@dataclass(frozen=True)
class ModelIO:
    """What a model reads and what it writes."""

    vocabulary: Vocabulary
    encoder: Identity | None
    feature_size: int
    second: dict[str, Any] | None = None  # a second decoder's record, and its settings as "model"
    learned: frozenset[str] = frozenset()  # the digests of the captioned images that it learned
    rare: tuple[int, ...] | None = None  # tokens that few training captions have; None if unknown
    forms: dict[str, Form] = field(default_factory=lambda: {ONLY: Form()})  # by field

    @classmethod
    def of(cls, data: "PreparedData") -> "ModelIO":
        return cls(data.vocabulary, data.store.encoder, data.store.size, forms=data.forms)

    def record(self) -> dict[str, Any]:
        return {
            "vocabulary": self.vocabulary.kind,
            "vocabulary_base64": base64.b64encode(self.vocabulary.serialized).decode(),
            "encoder": self.encoder and asdict(self.encoder),
            "feature_size": self.feature_size,
            "second": self.second,
            "forms": _FORMS.dump_python(self.forms, mode="json"),
            "learned": " ".join(sorted(self.learned)),
            "rare": None if self.rare is None else " ".join(map(str, self.rare)),
        }

    @classmethod
    def parse(cls, record: dict[str, Any], moved_to: str | None = None) -> "ModelIO":
        """`moved_to` is the new place of a pretrained model."""
        serialized = base64.b64decode(record["vocabulary_base64"])
        vocabulary = parse_vocabulary(record["vocabulary"], serialized, moved_to)
        encoder = Identity.parse(record["encoder"])
        learned = frozenset(record["learned"].split())
        rare = None if record["rare"] is None else tuple(map(int, record["rare"].split()))
        return cls(
            vocabulary,
            encoder,
            record["feature_size"],
            record["second"],
            learned,
            rare,
            _FORMS.validate_python(record["forms"]),
        )

    def require_features(self, data: "PreparedData") -> None:
        ours, theirs = self.encoder, data.store.encoder
        revisions = {identity and identity.revision for identity in (ours, theirs)}
        if ours and theirs and None not in revisions and len(revisions) == 1:
            theirs = replace(theirs, name=ours.name)  # the same weights, in another folder
        if ours == theirs and len(revisions - {None}) > 1:
            raise InputError(f"{data.path}: has features from other weights of {describe(ours)}")
        if (ours, self.feature_size) != (theirs, data.store.size):
            raise InputError(
                f"{data.path}: has {data.store.size} features from {describe(data.store.encoder)}, "
                f"but the model was trained on {self.feature_size} from {describe(self.encoder)}"
            )

    def require(self, data: "PreparedData") -> None:
        self.require_features(data)
        if self.vocabulary.symbols != data.vocabulary.symbols:
            raise InputError(f"{data.path}: has another vocabulary than the model was trained with")
