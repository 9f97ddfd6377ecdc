"""From fairseq's model configuration, in which `_name` is the architecture, to a model."""

from typing import Any

from torch import nn

from fairseq_fsic.assembly.lookup import LookupModel
from fairseq_fsic.assembly.model import CaptionModel, ModelSettings
from fairseq_fsic.assembly.second import SecondDecoder
from fairseq_fsic.decoders.lookup import ARCH as LOOKUP
from fairseq_fsic.decoders.pretrained import Pretrained
from fairseq_fsic.decoders.registry import architecture
from fairseq_fsic.errors import InputError
from fairseq_fsic.pretrained.space import JoinedSpace
from fairseq_fsic.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.settings import read_settings
from fairseq_fsic.storage.exports import Saved
from fairseq_fsic.storage.model_io import ModelIO


def build_model(settings: dict[str, Any], interface: ModelIO) -> CaptionModel:
    own, decoder = read_settings(ModelSettings, settings), architecture(settings["_name"])
    vocabulary, size = interface.vocabulary, interface.feature_size
    if isinstance(vocabulary, PretrainedVocabulary):  # it knows what the name stood for
        name, revision = vocabulary.source
        settings = settings | {"pretrained_model": name, "pretrained_revision": revision or ""}
    students = [decoder.build(settings, len(vocabulary), size) for _ in range(own.ensemble_size)]
    model = (LookupModel if settings["_name"] == LOOKUP else CaptionModel)(students, own, size)
    model.vocabulary_size = len(vocabulary)
    if isinstance(students[0], Pretrained):
        model.space = JoinedSpace(size, students[0].feature_size)
    if interface.second:
        theirs = ModelIO.parse(interface.second)
        second = build_model(interface.second["model"], theirs)
        second.students = nn.ModuleList()
        model.second = SecondDecoder(second, theirs.vocabulary, vocabulary)
    return model


def restore_model(saved: Saved) -> CaptionModel:
    """A trained model, without its students."""
    model = build_model(saved.settings, saved.interface)
    model.students = nn.ModuleList()
    try:
        model.load_state_dict(saved.weights)
    except (RuntimeError, KeyError) as error:
        raise InputError(f"the weights do not fit {saved.settings['_name']}") from error
    return model
