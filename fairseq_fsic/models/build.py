"""From fairseq's model configuration, in which `_name` is the architecture, to a model."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import SCORERS
from fairseq_fsic.common.settings import listed, read_settings
from fairseq_fsic.models.caption_model import CaptionModel, ModelSettings
from fairseq_fsic.models.checkpoint import Saved
from fairseq_fsic.models.decoder import Decoder
from fairseq_fsic.models.ensemble import FullPrecision
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.pretrained.decoder import Pretrained
from fairseq_fsic.models.pretrained.model import PretrainedModel
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.models.registry import LOOKUP, PRETRAINED, architecture
from fairseq_fsic.retrieval.pooled import PooledCaptions
from fairseq_fsic.text.form import Form


def build_model(settings: Mapping[str, Any], interface: ModelIO) -> CaptionModel:
    own, vocabulary = read_settings(ModelSettings, settings), interface.vocabulary
    students = _decoders(settings, interface, own.ensemble_size)
    kind = PretrainedModel if settings["_name"] == PRETRAINED else CaptionModel
    model = kind(students, own, interface.feature_size)
    model.vocabulary, model.unwritten = vocabulary, vocabulary.unwritten
    model.vocabulary_size = len(vocabulary)
    model.forms = {field: _kept(form, own) for field, form in interface.forms.items()}
    model.scorers = [SCORERS[name].bound(settings) for name in listed(own.scorers)]
    if settings.get("pooled"):
        model.memory, model.pooled = None, PooledCaptions()
    if interface.second:
        second = build_model(interface.second["model"], ModelIO.parse(interface.second))
        second.students = nn.ModuleList()
        model.second = FullPrecision()
        model.second.model = second.requires_grad_(False)
    return model


def restore_model(saved: Saved) -> CaptionModel:
    """A trained model, without its students."""
    model = build_model(saved.settings, saved.interface)
    model.students = nn.ModuleList()
    load_weights(model, saved)
    return model


def load_weights(model: nn.Module, saved: Saved) -> None:
    try:
        model.load_state_dict(saved.weights)
    except (RuntimeError, KeyError) as error:
        raise InputError(f"the weights do not fit {saved.settings['_name']}") from error


def _decoders(settings: Mapping[str, Any], interface: ModelIO, count: int) -> list[Decoder]:
    name, vocabulary = settings["_name"], interface.vocabulary
    if name == LOOKUP:
        return []
    if isinstance(vocabulary, PretrainedVocabulary):  # it knows where the base model is now
        place, revision = vocabulary.spec.source
        settings = {**settings, "pretrained_model": place, "pretrained_revision": revision}
    sizes = len(vocabulary), interface.feature_size
    decoders = [architecture(name).build(settings, *sizes) for _ in range(count)]
    for decoder in decoders:
        if isinstance(decoder, Pretrained) and isinstance(vocabulary, PretrainedVocabulary):
            decoder.spec = vocabulary.spec
    return decoders


def _kept(form: Form, settings: ModelSettings) -> Form:
    if settings.keep_form == "on":
        return form
    if settings.decode_search == "sampling" and form.kind == "paragraph":
        return Form("paragraph", form.length)  # it has no rules, but is still composed as one
    return Form()
