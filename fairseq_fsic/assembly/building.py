"""From fairseq's model configuration, in which `_name` is the architecture, to a model."""

from typing import Any

from fairseq_fsic.assembly.model import CaptionModel, ModelSettings
from fairseq_fsic.decoders.pretrained import Pretrained
from fairseq_fsic.decoders.registry import architecture
from fairseq_fsic.pretrained.space import JoinedSpace
from fairseq_fsic.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.settings import read_settings
from fairseq_fsic.storage.model_io import ModelIO


def build_model(settings: dict[str, Any], interface: ModelIO) -> CaptionModel:
    own, decoder = read_settings(ModelSettings, settings), architecture(settings["_name"])
    vocabulary, size = interface.vocabulary, interface.feature_size
    if isinstance(vocabulary, PretrainedVocabulary):  # it knows what the name stood for
        name, revision = vocabulary.source
        settings = settings | {"pretrained_model": name, "pretrained_revision": revision or ""}
    students = [decoder.build(settings, len(vocabulary), size) for _ in range(own.ensemble_size)]
    model = CaptionModel(students, own, size)
    model.vocabulary_size = len(vocabulary)
    if isinstance(students[0], Pretrained):
        model.space = JoinedSpace(size, students[0].feature_size)
    return model
