"""Captioning with a trained model or a lookup. It needs neither fairseq nor the training data."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, tee
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from fairseq_fsic.captioners.base import Caption, Captioner, Captions, Result, Shown
from fairseq_fsic.common.allocator import return_freed_memory
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import DECODE_BATCH, read_settings
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.criterions.losses import CHUNK_LOGITS
from fairseq_fsic.kernels.devices import TURN, default_device, dtype_for, fills_gpu, in_halves
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.build import build_model, restore_model
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.checkpoint import WEIGHTS, Saved, find_checkpoint, is_export, read_model
from fairseq_fsic.models.ensemble import check_search
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.pretrained.spec import PretrainedSettings
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary, vocabulary_of
from fairseq_fsic.models.raw_images import RawImages
from fairseq_fsic.models.registry import PRETRAINED
from fairseq_fsic.models.uncertainty import member_agreement
from fairseq_fsic.project.items import UNTRAINED
from fairseq_fsic.project.project import find_model
from fairseq_fsic.rerank.ranker import Candidate
from fairseq_fsic.rerank.scorers import as_tokens
from fairseq_fsic.rerank.writer import Writer
from fairseq_fsic.settings import Decoding, ExportSettings, Place
from fairseq_fsic.text.fields import with_name

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

# A pretrained model on a CPU takes so many images, or more if they give too few captions to repay
# reading its weights at each step.
SLOW_BATCH, LEAST_CAPTIONS = 16, 32


class TrainedCaptioner(Captioner):
    saved: Saved | None = None

    def __init__(
        self,
        model: CaptionModel,
        interface: ModelIO,
        settings: Decoding | None = None,
        column: str = "caption",
    ) -> None:
        """Decoding is as the model was validated, unless a setting says otherwise."""
        settings = settings or Decoding()
        self.model, self.interface, self.rerank = model, interface, settings.rerank
        self.rules = settings.rules(model.forms, column)
        self.members = model.members(settings.members)
        search = model.default_search(self.rerank)
        lenpen = search.lenpen if settings.lenpen is None else settings.lenpen
        check_search(settings.beam, lenpen)
        self.search = replace(search, beam=settings.beam or search.beam, lenpen=lenpen)
        device, precision = str(model.device), settings.precision
        self.raw_images = RawImages(
            interface,
            model.tower(device, precision),
            device,
            precision,
            settings.encoder,
            model.needs_features(self.rerank),
        )
        if fills_gpu(precision, model.device):
            model.logits_at_once = CHUNK_LOGITS["cuda"]
        model.word_vectors = self.raw_images.word_vectors
        # No more than one search takes, so that a slow model's first captions come early.
        is_quick = model.reads_features or model.device.type == "cuda"
        size = DECODE_BATCH if is_quick else max(SLOW_BATCH, LEAST_CAPTIONS // self.search.beam)
        self.batch_size = min(size, model.images_at_once(self.search))

    @property
    def columns(self) -> list[str]:
        return self.model.columns

    def write(self, shown: Iterable[Shown], n: int, scores: bool) -> Iterator[tuple[int, Result]]:
        (first, second), numbers = tee(shown), count()
        pictures, contexts = (one for one, _ in first), (one for _, one in second)
        features = scores and self.model.familiarity.can_tell
        for errors, batch in self.raw_images.batches(pictures, self.batch_size, contexts, features):
            found = iter(self.decode(batch, n, scores) if batch else ())
            yield from ((next(numbers), error or next(found)) for error in errors)

    def stored(
        self, data: "PreparedData", rows: np.ndarray, n: int = 1, scores: bool = False
    ) -> Iterator[Result]:
        """As `stream`, for rows of a data set, whose images may be known only as features."""
        from fairseq_fsic.data.batching import stored_images

        self.raw_images.cache_homes = self.raw_images.cache_homes or data.cache_homes
        for images in stored_images(self.view_of(data), rows, self.batch_size):
            yield from self.decode(images, n, scores)

    def load_encoder(self) -> None:
        if self.raw_images.needs_features:
            self.raw_images.encoder  # noqa: B018

    def view_of(self, data: "PreparedData") -> "PreparedData":
        self.interface.require_features(data)
        return self.model.view(data, self.raw_images.device, self.raw_images.precision)

    def decode(self, images: Images, n: int, scores: bool) -> list[Result]:
        def of_rows(rows: list[int]) -> list[Result]:
            some = images.select(slice(rows[0], rows[-1] + 1)).to(self.model.device)
            return self._captions(some, n, scores)

        with TURN:
            found = in_halves(of_rows, list(range(len(images.features))))
        if self.raw_images.tower:  # the next search's tensors would not fit the gaps of this one's
            return_freed_memory()
        return found

    def first_tokens(self, text: str, limit: int | None) -> tuple[str, int]:
        ids = self.model.vocabulary.encode(text)
        if limit is None or len(ids) <= limit:
            return text, len(ids)
        return self.model.vocabulary.decode(ids[:limit]), limit

    def fingerprint(self) -> str:
        path, raw = self.path and find_model(self.path), self.raw_images
        weights = path and (path / WEIGHTS if is_export(path) else find_checkpoint(path))
        model = [weights and sampled_digest([weights]), self.interface.vocabulary.serialized]
        members = [one in self.members for one in self.model.members()]
        precision = [raw.precision, dtype_for(raw.precision, self.model.device)]
        return digest_of(
            [model, repr(self.search), repr(self.rules), self.rerank, members, precision]
        )

    def export(self, out: Place, **keywords: Any) -> None:
        from fairseq_fsic.exports.folder import export_model

        if self.saved is None:
            raise InputError("only a captioner that was loaded or learned can be exported")
        with TURN:
            export_model(self.saved, ExportSettings(run="", out=out, **keywords))

    def _captions(self, images: Images, n: int, scores: bool) -> list[Result]:
        search = replace(self.search, beam=max(n, self.search.beam))
        ranked = Writer(self.model, search, self.members, self.rerank, self.rules)(images)
        found: list[Result] = []
        unfamiliar = self.model.familiarity.unfamiliar(images)
        for i, (fields, read) in enumerate(
            zip(ranked, self.model.tokens_read(images), strict=True)
        ):
            captions = {}
            for field, own in fields.items():
                own = own[:n]
                agreements = self._agreements(images.select(slice(i, i + 1)), field, own, scores)
                captions[field] = [
                    self._caption(one, agreement, unfamiliar[i])
                    for one, agreement in zip(own, agreements, strict=True)
                ]
            lacking = [field or "caption" for field in captions if not captions[field]]
            problem = f"the model found no {lacking[0]} within your limits" if lacking else ""
            has_any = any(captions.values())
            found.append(Captions(captions, problem, read) if has_any else InputError(problem))
        return found

    def _agreements(
        self, image: Images, field: str, own: list[Candidate], wanted: bool
    ) -> list[float | None]:
        if not (wanted and own and len(self.members) > 1):
            return [None] * len(own)
        named = [Candidate(with_name(field, one.text)) for one in own]
        tokens = as_tokens([named], self.interface.vocabulary).to(self.model.device)
        return member_agreement(self.members, self.model.for_decoding(image), tokens)[0].tolist()

    def _caption(self, one: Candidate, agreement: float | None, odd: bool | None) -> Caption:
        confidence = one.confidence
        if confidence is None:  # with too few candidates to compare, its tokens' chances tell
            confidence = math.exp(fmean(one.log_probs))
        total = sum(one.log_probs)
        return Caption(one.text, total, agreement, confidence, odd, one.doubtful, one.verdict)


class LookupCaptioner(TrainedCaptioner):
    """It copies the training caption that suits an image best, and needs no training."""

    def __init__(
        self,
        model: CaptionModel,
        interface: ModelIO,
        settings: Decoding | None = None,
        column: str = "caption",
    ) -> None:
        if settings and settings.starts_with:
            raise InputError(
                "--starts-with is for a model that writes, and this one copies captions"
            )
        super().__init__(model, interface, settings, column)

    def _caption(self, one: Candidate, agreement: float | None, odd: bool | None) -> Caption:
        return Caption(one.text, None, None, one.confidence, odd, one.doubtful, one.verdict)


def load_trained(path: Path, settings: Decoding, column: str = "caption") -> TrainedCaptioner:
    """From an export, a run or a checkpoint."""
    import_user_dir(settings.user_dir)
    with TURN:
        saved = read_model(path, settings.pretrained_model, settings.rerank)
        if settings.prompt:
            vocabulary = saved.interface.vocabulary
            if not isinstance(vocabulary, PretrainedVocabulary):
                raise InputError("--prompt is for a pretrained model, and this one reads no prompt")
            asked = vocabulary_of(replace(vocabulary.spec, prompt=settings.prompt))
            saved = saved._replace(interface=replace(saved.interface, vocabulary=asked))
        try:
            captioner = captioner_from(saved, settings, column)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    captioner.path = path
    return captioner


def captioner_from(saved: Saved, settings: Decoding, column: str = "caption") -> TrainedCaptioner:
    precision = {"pretrained_precision": settings.precision}
    model = restore_model(saved._replace(settings=saved.settings | precision))
    kind = LookupCaptioner if model.looks_up else TrainedCaptioner
    captioner = kind(model.to(default_device(settings.device)), saved.interface, settings, column)
    captioner.saved = saved
    return captioner


def untrained_captioner(settings: Decoding) -> TrainedCaptioner:
    """The pretrained model as it is published."""
    own = {"_name": PRETRAINED, "ensemble_size": 1, "decode_beam": 4, "decode_max_len": 48}
    own |= {"decode_lenpen": 1.0, "pretrained_precision": settings.precision}
    if settings.pretrained_model:
        own["pretrained_model"] = settings.pretrained_model
    spec = read_settings(PretrainedSettings, own).spec
    spec.source.with_weights()
    model = build_model(own, interface := ModelIO(vocabulary_of(spec), None, 0))
    captioner = TrainedCaptioner(model.to(default_device(settings.device)), interface, settings)
    captioner.author = UNTRAINED
    return captioner
