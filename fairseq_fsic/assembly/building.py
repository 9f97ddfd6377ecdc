"""From fairseq's model configuration, in which `_name` is the architecture, to a model."""

from typing import Any

from fairseq_fsic.assembly.model import CaptionModel, ModelSettings
from fairseq_fsic.decoders.registry import architecture
from fairseq_fsic.settings import read_settings
from fairseq_fsic.storage.model_io import ModelIO


def build_model(settings: dict[str, Any], interface: ModelIO) -> CaptionModel:
    own, decoder = read_settings(ModelSettings, settings), architecture(settings["_name"])
    sizes = len(interface.vocabulary), interface.feature_size
    students = [decoder.build(settings, *sizes) for _ in range(own.ensemble_size)]
    return CaptionModel(students, own, interface.feature_size)
