"""Students and teachers that are adapters on one pretrained vision-language model."""

import base64
import gc
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.common.allocator import return_freed_memory
from fairseq_fsic.common.digests import sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.data.context import require_columns
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.caption_model import CaptionModel, ModelSettings
from fairseq_fsic.models.decoder import Decoder
from fairseq_fsic.models.pretrained.decoder import backend_of
from fairseq_fsic.models.pretrained.frozen import frozen_model
from fairseq_fsic.models.pretrained.loading import skeleton
from fairseq_fsic.models.pretrained.spec import PretrainedSettings, Spec
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary, vocabulary_of
from fairseq_fsic.retrieval.space import FeatureSpace

if TYPE_CHECKING:  # captioning from an export needs no h5py
    from fairseq_fsic.data.dataset import PreparedData

MOST_TOKENS = 1500  # of a prompt with its caption. Attention's memory grows with their square


class TowerSpace(FeatureSpace):
    """The decoder reads its tower's tokens, but retrieval goes by the data set's encoder."""

    def for_decoding(self, images: Images) -> Images:
        assert images.requests is not None
        tokens = [request.tokens.float() for request in images.requests]
        real = pad_sequence([part.new_ones(len(part)).bool() for part in tokens], True)
        found = Images(pad_sequence(tokens, True), None if real.all() else real, images.requests)
        return found.to(images.features.device)


class PretrainedModel(CaptionModel):
    vocabulary: PretrainedVocabulary
    reads_features = False

    def __init__(self, students: Sequence[Decoder], settings: ModelSettings, feature_size: int):
        super().__init__(students, settings, feature_size)
        self.space = TowerSpace(feature_size, centred=False)

    @property
    def columns(self) -> list[str]:
        return self.vocabulary.spec.columns

    def facts(self, images: Images) -> list[str]:
        return [request.facts for request in images.requests or ()]

    def tokens_read(self, images: Images) -> list[int]:
        return [len(request.ids) + 1 for request in images.requests or ()]

    def tower(self, device: str, precision: str) -> Tower:
        return Tower(self.vocabulary, device, precision)

    def view(self, data: "PreparedData", device: str, precision: str) -> "PreparedData":
        from fairseq_fsic.models.pretrained.data import PretrainedData

        view = PretrainedData(data, self.tower(device, precision))
        view.plain = any(form.tail for form in self.forms.values())
        return view


def vocabulary_to_train_with(
    settings: Mapping[str, Any], data: "PreparedData", earlier: Mapping[str, Any]
) -> PretrainedVocabulary:
    """`earlier` is the record of any model that is continued."""
    own = read_settings(PretrainedSettings, settings)
    require_columns(own.context, data.parts["train"].entries)
    if earlier.get("vocabulary") != PretrainedVocabulary.kind:
        return vocabulary_of(own.spec)
    stored = json.loads(base64.b64decode(earlier["vocabulary_base64"]))
    began = ModelPlace(stored["name"], stored["revision"])
    # A run stays with the revision that it began on, though the publisher has moved on.
    kept = own.pretrained_model == began.name and not own.pretrained_revision
    source = began.moved_to(None) if kept else own.spec.source
    if not _same_weights(began, source):
        raise InputError(
            f"the model to continue was trained on {began.name}, and {source.name} has other "
            "weights. Give the same --pretrained-model, or use a new --save-dir"
        )
    asked: dict[str, Any] = {
        "prompt": own.prompt,
        "context": own.context,
        "resolution": own.pretrained_resolution,
    }
    return vocabulary_of(replace(Spec.of(stored, source), **asked))


def require_room(vocabulary: PretrainedVocabulary, data: "PreparedData", caption: int) -> None:
    """For the longest caption, which has so many tokens, and the longest context."""
    contexts = [entry.context for part in data.parts.values() for entry in part.entries]
    prompt = len(vocabulary.encode(max(map(vocabulary.question, contexts), key=len)))
    config = skeleton(vocabulary.spec.source).config.get_text_config()
    image = vocabulary.blank["input_ids"].size(1)
    room = min(MOST_TOKENS, getattr(config, "max_position_embeddings", 10**9) - image)
    if prompt + caption > room:
        raise InputError(
            f"the longest caption has {caption} tokens and the longest context {prompt}, but "
            f"there is room for {room} in all. Shorten them, cut the captions with "
            "--max-caption-length, or read fewer columns with --context"
        )


def unload() -> None:
    """Free the weights that this process keeps for its next decoder."""
    backend_of.cache_clear()
    frozen_model.cache_clear()
    gc.collect()
    return_freed_memory()
    torch.cuda.empty_cache()


def _same_weights(began: ModelPlace, now: ModelPlace) -> bool:
    """If both are there, by their files; else by the revision or the digest that was recorded."""
    if began.is_gone or began.name == now.name:
        return not began.differs_from(now)
    folders = (source.with_weights() for source in (began, now))
    first, second = ([*f.glob("*.safetensors")] or [*f.glob("*.bin")] for f in folders)
    return sampled_digest(first) == sampled_digest(second)
