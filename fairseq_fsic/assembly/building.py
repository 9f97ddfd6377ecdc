"""From fairseq's model configuration, in which `_name` is the architecture, to a model."""

from typing import Any

from torch import nn

from fairseq_fsic.assembly.model import CaptionModel, ModelSettings
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.assembly.saved import Saved
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import SCORERS
from fairseq_fsic.common.form import Form
from fairseq_fsic.common.settings import listed, read_settings
from fairseq_fsic.core.teachers import FullPrecision
from fairseq_fsic.data import migrations
from fairseq_fsic.decoders.registry import architecture
from fairseq_fsic.retrieval.pooled import PooledCaptions


def build_model(settings: dict[str, Any], interface: ModelIO) -> CaptionModel:
    own, decoder = read_settings(ModelSettings, settings), architecture(settings["_name"])
    vocabulary, size, traits = interface.vocabulary, interface.feature_size, decoder.traits
    placed = traits.with_place(settings, vocabulary)
    students = [decoder.build(placed, len(vocabulary), size) for _ in range(own.ensemble_size)]
    for student in students:
        traits.attach(student, vocabulary)
    model = CaptionModel(students, own, size)
    model.traits, model.vocabulary, model.unwritten = traits, vocabulary, vocabulary.unwritten
    if own.keep_form == "on" and interface.form:
        model.form = interface.form
    elif own.decode_search == "sampling" and interface.form and interface.form.kind == "paragraph":
        model.form = Form("paragraph")  # it has no rules, but is still decoded as one
    model.scorers = [SCORERS[name].bound(settings) for name in listed(own.scorers)]
    model.vocabulary_size = len(vocabulary)
    model.space = traits.space(size, model.space.centred, own.feature_scale)
    if settings.get("pooled"):
        model.memory, model.pooled = None, PooledCaptions()
    if interface.second:
        second = build_model(interface.second["model"], ModelIO.parse(interface.second))
        second.students = nn.ModuleList()
        model.second = FullPrecision()
        model.second.model = second.requires_grad_(False)
    return model


def restore_model(saved: Saved, rerank: bool = True) -> CaptionModel:
    """A trained model, without its students."""
    model = build_model(saved.settings, saved.interface)
    model.students = nn.ModuleList()
    load_weights(model, saved._replace(weights=migrations.one_adapter(saved.weights, rerank)))
    return model


def load_weights(model: nn.Module, saved: Saved) -> None:
    try:
        model.load_state_dict(migrations.weights_of(saved.weights, model.state_dict()))
    except (RuntimeError, KeyError) as error:
        raise InputError(f"the weights do not fit {saved.settings['_name']}") from error
