"""All that the rest of the product must do differently for a pretrained decoder."""

import base64
import gc
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fairseq_fsic.common.allocator import return_freed_memory
from fairseq_fsic.common.digests import sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.common.words import words
from fairseq_fsic.core.batches import Images
from fairseq_fsic.data.context import require_columns
from fairseq_fsic.decoders.traits import Kept, Requester, Settings, Traits
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.retrieval.space import FeatureSpace
from fairseq_fsic.vlm.choosing import backend_of
from fairseq_fsic.vlm.frozen import frozen_model
from fairseq_fsic.vlm.keeping import KeepingTower
from fairseq_fsic.vlm.loading import skeleton
from fairseq_fsic.vlm.peft_files import peft_files
from fairseq_fsic.vlm.requests import Tower
from fairseq_fsic.vlm.space import TowerSpace
from fairseq_fsic.vlm.spec import ARCH, PretrainedSettings, Spec
from fairseq_fsic.vlm.vocabulary import PretrainedVocabulary, vocabulary_of

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

MOST_TOKENS = 1500  # of a prompt with its caption. Attention's memory grows with their square


class PretrainedTraits(Traits):
    recipe, reads_features = "pretrained", False

    def vocabulary(
        self, settings: Settings, data: "PreparedData", earlier: Mapping[str, Any] | None = None
    ) -> Vocabulary:
        own = read_settings(PretrainedSettings, settings)
        require_columns(own.context, data.parts["train"].entries)
        if not earlier or earlier["vocabulary"] != PretrainedVocabulary.kind:
            return vocabulary_of(own.spec)
        serialized = base64.b64decode(earlier["vocabulary_base64"])
        began = ModelPlace(*map(json.loads(serialized).get, ModelPlace._fields))
        # A run stays with the revision that it began on, though the publisher has moved on.
        kept = own.pretrained_model == began.name and not own.pretrained_revision
        source = began.moved_to(None) if kept else own.spec.source
        if not _same_weights(began, source):
            raise InputError(
                f"the model to continue was trained on {began.name}, and {source.name} has other "
                "weights. Give the same --pretrained-model, or use a new --save-dir"
            )
        spec = Spec.of(json.loads(serialized), source)
        return vocabulary_of(
            replace(
                spec, prompt=own.prompt, context=own.context, resolution=own.pretrained_resolution
            )
        )

    def asked(self, vocabulary: Any, prompt: str) -> Vocabulary:
        return vocabulary_of(replace(vocabulary.spec, prompt=prompt))

    def attach(self, decoder: Any, vocabulary: Any) -> None:
        decoder.spec = vocabulary.spec

    def with_place(self, settings: Settings, vocabulary: Any) -> Settings:
        name, revision = vocabulary.spec.source
        return {**settings, "pretrained_model": name, "pretrained_revision": revision}

    def space(self, size: int, centred: bool, scale: float) -> FeatureSpace:
        return TowerSpace(size, centred=False)

    def view(
        self, data: "PreparedData", vocabulary: Any, device: str | None, precision: str
    ) -> "PreparedData":
        from fairseq_fsic.vlm.data import PretrainedData

        return PretrainedData(data, vocabulary, device, precision)

    def require_room(self, data: Any, limit: int) -> None:
        longest = data.lengths(np.arange(data.counts["paired_captions"])).max(initial=0)
        contexts = [e.context for part in data.parts.values() for e in part.entries]
        asked = max(map(data.vocabulary.question, contexts), key=len)
        prompt, caption = len(data.vocabulary.encode(asked)), min(longest, limit or longest)
        config = skeleton(data.vocabulary.spec.source).config.get_text_config()
        image = data.vocabulary.blank["input_ids"].size(1)
        room = min(MOST_TOKENS, getattr(config, "max_position_embeddings", 10**9) - image)
        if prompt + caption > room:
            raise InputError(
                f"the longest caption has {caption} tokens and the longest context {prompt}, but "
                f"there is room for {room} in all. Shorten them, cut the captions with "
                "--max-caption-length, or read fewer columns with --context"
            )

    def requester(
        self, vocabulary: Any, device: str, precision: str, kept: Kept | None = None
    ) -> Requester:
        tower = Tower(vocabulary, device, precision)
        return KeepingTower(tower, kept) if kept else tower

    def facts(self, vocabulary: Any, images: Images) -> list[str]:
        return [request.facts for request in images.requests or ()]

    def tokens_read(self, images: Images) -> list[int]:
        return [len(request.ids) + 1 for request in images.requests or ()]

    def columns(self, vocabulary: Any) -> list[str]:
        return vocabulary.spec.columns

    def conflicts(self, run: Any) -> Iterator[tuple[object, str]]:
        yield (
            run.sources - {"noise", "borrowed"} or run.feature_space != "raw",
            f"{ARCH} reads its own vision tokens, so it takes only --feature-space raw and "
            "--pseudo-features borrowed or noise. Start from --recipe pretrained",
        )

    def idle(self, run: Any) -> Iterator[tuple[bool, str, str]]:
        yield True, "a pretrained decoder has its own sizes, and no dropout", "width dropout"

    def tokens_per_word(self, settings: Settings, texts: Sequence[str]) -> float:
        """A model that saw little of a language spells its words in many pieces."""
        spelled = [word for text in texts for word in words(text) if not word[0].isdigit()]
        vocabulary = vocabulary_of(read_settings(PretrainedSettings, settings).spec)
        return len(vocabulary.encode(" ".join(spelled))) / max(1, len(spelled))

    def unload(self) -> None:
        backend_of.cache_clear()
        frozen_model.cache_clear()
        gc.collect()
        return_freed_memory()
        torch.cuda.empty_cache()

    def export_files(
        self, settings: Settings, vocabulary: Any, weights: Mapping[str, Tensor]
    ) -> dict[str, bytes]:
        return peft_files(settings, vocabulary, weights)

    def write_whole(
        self,
        settings: Settings,
        vocabulary: Any,
        weights: Mapping[str, Tensor],
        folder: Path,
        formats: Collection[str],
    ) -> None:
        from fairseq_fsic.vlm import gguf_files, merged

        if "gguf" in formats:
            gguf_files.require_convertible(vocabulary)
        model = merged.merged_model(settings, vocabulary, weights)
        if "merged" in formats:
            merged.write_merged(model, vocabulary, folder)
        if "gguf" in formats:
            gguf_files.write_gguf(model, vocabulary, folder)


def _same_weights(began: ModelPlace, now: ModelPlace) -> bool:
    """If both are there, by their files; else by the revision or the digest that was recorded."""
    if began.is_gone or began.name == now.name:
        return not began.differs_from(now)
    folders = (source.with_weights() for source in (began, now))
    first, second = ([*f.glob("*.safetensors")] or [*f.glob("*.bin")] for f in folders)
    return sampled_digest(first) == sampled_digest(second)
