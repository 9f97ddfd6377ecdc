"""Making a lookup model, which is measured from the data and not trained."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fairseq_fsic.captioners.trained import TrainedCaptioner, captioner_from
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.batching import fit_to_data
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.models.build import build_model
from fairseq_fsic.models.caption_model import ModelSettings
from fairseq_fsic.models.checkpoint import Saved
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.registry import LOOKUP
from fairseq_fsic.settings import Decoding, Hardware


def lookup_of(data: PreparedData, settings: Mapping[str, Any]) -> Saved:
    """`settings` are a model's and the sample's, by their names."""
    own = asdict(read_settings(ModelSettings, settings)) | {"_name": LOOKUP}
    if own["rerank"] == "none":
        raise InputError("a lookup model needs --rerank retrieved")
    model = build_model(own, interface := ModelIO.of(data))
    interface = fit_to_data(model, interface, data, read_settings(SampleSettings, settings))
    return Saved(own, interface, model.state_dict(), data.path)


def baselines_of(data: PreparedData, settings: Decoding) -> dict[str, TrainedCaptioner]:
    """The nearest training caption, and the most typical of the 16 nearest."""
    retrieve_by = "text" if text_is_useful(data) else "predicted"
    own = {"rerank": "candidates", "retrieve_by": retrieve_by, "rerank_neighbours": 16}
    saved = lookup_of(data, own)
    nearest = saved._replace(settings=saved.settings | {"rerank_neighbours": 1})
    hardware = Decoding(**settings.changed(Hardware), encoder=settings.encoder)
    return {
        "nearest": captioner_from(nearest, hardware),
        "consensus": captioner_from(saved, hardware),
    }
