"""Captioning with a trained model. It needs neither fairseq nor the training data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat, tee
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fairseq_fsic.assembly.building import restore_model
from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.assembly.ranker import ranker_of
from fairseq_fsic.assembly.raw_images import RawImages
from fairseq_fsic.assembly.saved import WEIGHTS, Saved, is_export, read_model
from fairseq_fsic.common.devices import TURN, default_device, dtype_for, fills_gpu, in_halves
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import DECODE_BATCH, MOST_BEAM
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.losses import CHUNK_LOGITS
from fairseq_fsic.core.members import check_search
from fairseq_fsic.core.uncertainty import member_agreement
from fairseq_fsic.data.checkpoints import find_checkpoint
from fairseq_fsic.decoders.registry import traits_of
from fairseq_fsic.decoders.traits import Kept
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.project.captioning import Answer, BaseCaptioner, Caption, Context
from fairseq_fsic.project.models import is_project
from fairseq_fsic.project.project import Project, find_model
from fairseq_fsic.ranking.cider import as_tokens
from fairseq_fsic.ranking.ranker import Candidate
from fairseq_fsic.ranking.rules import Rules
from fairseq_fsic.readers.images import Picture
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.tutor import Tutor

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData


# A pretrained model on a CPU takes so many images, or more if they give too few captions to repay
# reading its weights at each step.
SLOW_BATCH, LEAST_CAPTIONS = 8, 32
T = TypeVar("T")


class Captioner(BaseCaptioner):
    """Several threads may use it, or several of them, at once."""

    saved: Saved | None = None

    def __init__(
        self,
        model: CaptionModel,
        interface: ModelIO,
        *,
        beam: int | None = None,
        lenpen: float | None = None,
        rerank: bool = True,
        members: str = "",
        precision: str = "auto",
        encoder: str | None = None,
        max_words: int | None = None,
        starts_with: str = "",
        avoid: str | Sequence[str] = (),
    ) -> None:
        """Decoding is as the model was validated, unless an argument says otherwise.

        `encoder` is the new place of an encoder whose folder has moved.
        """
        self.model, self.interface, self.rerank = model, interface, rerank
        if starts_with and model.traits.copies_captions:
            raise InputError(
                "--starts-with is for a model that writes, and this one copies captions"
            )
        self.rules = Rules(model.form, max_words, starts_with, Rules.listed(avoid))
        self.members = model.members(members)
        search = model.default_search(rerank)
        lenpen = search.lenpen if lenpen is None else lenpen
        check_search(beam, lenpen)
        self.search = replace(search, beam=beam or search.beam, lenpen=lenpen)
        self.raw_images = RawImages(
            interface,
            model.traits,
            str(model.device),
            precision,
            encoder,
            model.needs_features(rerank),
            rerank and model.reranks and model.settings.rerank_check > 0,
        )
        if fills_gpu(precision, model.device):
            model.logits_at_once = CHUNK_LOGITS["cuda"]
        model.word_vectors = self.raw_images.word_vectors

    @classmethod
    def load(
        cls, path: str | Path, device: str | None = None, **options: Any
    ) -> "Captioner | Tutor":
        """Open a project, an export, a run's folder or a checkpoint.

        A project gives its tutor if that wrote its latest drafts, and otherwise its current model.
        """
        named = {
            name: options.pop(name, None) for name in ("tutor", "tutor_model", "tutor_key_env")
        }
        project = Project(Path(path)) if is_project(Path(path)) else None
        if named["tutor"] and not project:
            raise InputError(f"{path}: is no project, and a tutor takes its examples from one")
        if project and (named["tutor"] or project.store.fact("writer") == "tutor"):
            return Tutor.of(project, Address.named(**named), device, **options)
        return cls.load_model(path, device, **options)

    @classmethod
    def load_model(
        cls,
        path: str | Path,
        device: str | None = None,
        *,
        pretrained_model: str | None = None,
        prompt: str | None = None,
        **decoding: Any,
    ) -> "Captioner":
        """As `load`, but never a tutor."""
        if project := Project.around(Path(path)):
            found = project.model(Path(path))
            path, files = project.path_of(found), project.folder / found.run
        with TURN:
            saved = read_model(files if project else Path(path), pretrained_model)
            if prompt:
                asked = traits_of(saved.settings["_name"]).asked(saved.interface.vocabulary, prompt)
                saved = saved._replace(interface=replace(saved.interface, vocabulary=asked))
            precision = {"pretrained_precision": decoding.get("precision", "auto")}
            try:
                model = restore_model(
                    saved._replace(settings=saved.settings | precision),
                    decoding.get("rerank", True),
                )
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
            captioner = cls(model.to(default_device(device)), saved.interface, **decoding)
        captioner.path, captioner.saved, captioner.project = Path(path), saved, project
        if project:
            captioner.raw_images.kept = Kept(project.photos, project.folder / found.data)
        return captioner

    def export(
        self,
        out: str | Path,
        *,
        with_captions: bool = False,
        onnx: bool = False,
        merged: bool = False,
        gguf: bool = False,
    ) -> None:
        """Write a portable model, which holds no training caption unless `with_captions`."""
        from fairseq_fsic.assembly.export import write_export, write_whole
        from fairseq_fsic.assembly.private import without_captions

        if self.saved is None:
            raise InputError("only a captioner that was loaded or learned can be exported")
        with TURN:
            if merged or gguf:
                return write_whole(self.saved, Path(out), onnx=onnx, merged=merged, gguf=gguf)
            write_export(
                self.saved if with_captions else without_captions(self.saved), Path(out), onnx
            )

    @property
    def encoder(self) -> Encoder:
        return self.raw_images.encoder

    @property
    def columns(self) -> list[str]:
        """Those of an image's context that the model reads."""
        return self.model.traits.columns(self.interface.vocabulary)

    def stream(
        self,
        images: Iterable[Picture],
        n: int = 1,
        agreement: bool = True,
        context: Iterable[Context] = (),
        unfamiliar: bool = True,
    ) -> Iterator[list[Caption] | InputError]:
        """As `candidates`, as they come. An image that cannot be read gives its error."""
        features = unfamiliar and self.model.familiarity.can_tell
        images, again = tee(images)
        context = map(self.context_of, again, chain(context, repeat({})))
        for errors, batch in self.raw_images.batches(images, self.batch_size, context, features):
            found = iter(self.decode(batch, n, agreement) if batch else ())
            yield from (error or next(found) for error in errors)

    def answers(
        self, images: list[bytes], contexts: list[Context], n: int
    ) -> list[Answer | InputError]:
        contexts = list(map(self.context_of, images, contexts))
        ((errors, batch),) = self.raw_images.batches(images, len(images), contexts)
        captions = self.decode(batch, n, False) if batch else []
        found = map(Answer, captions, self.model.traits.tokens_read(batch) if batch else [])
        return [error or next(found) for error in errors]

    def first_tokens(self, text: str, limit: int | None) -> tuple[str, int]:
        ids = self.model.vocabulary.encode(text)
        cut = limit is not None and len(ids) > limit
        return (
            (self.model.vocabulary.decode(ids[:limit]), len(ids[:limit]))
            if cut
            else (text, len(ids))
        )

    def fingerprint(self) -> str:
        path, raw = self.path and find_model(self.path), self.raw_images
        weights = path and (path / WEIGHTS if is_export(path) else find_checkpoint(path))
        model = [weights and sampled_digest([weights]), self.interface.vocabulary.serialized]
        members = [one in self.members for one in self.model.members()]
        precision = [raw.precision, dtype_for(raw.precision, self.model.device)]
        return digest_of(
            [model, repr(self.search), repr(self.rules), self.rerank, members, precision]
        )

    def stored(
        self, data: "PreparedData", rows: np.ndarray, n: int = 1, agreement: bool = False
    ) -> list[list[Caption]]:
        """As `candidates`, for rows of a data set's feature store."""
        found = self.stream_stored(data, rows, n, agreement)
        return list(self.with_progress(found, len(rows)))

    def stream_stored(
        self, data: "PreparedData", rows: np.ndarray, n: int = 1, agreement: bool = False
    ) -> Iterator[list[Caption]]:
        from fairseq_fsic.data.batching import stored_images

        for images in stored_images(self.view_of(data), rows, self.batch_size):
            yield from self.decode(images, n, agreement)

    def with_progress(self, results: Iterator[T], total: int) -> Iterator[T]:
        if total > self.batch_size:  # or the bar would take loading for part of the first batch
            with TURN:
                self.raw_images.load_words()
                self.members[0].head()
        return super().with_progress(results, total)

    def view_of(self, data: "PreparedData") -> "PreparedData":
        """The data set with the features and the vocabulary that this model takes."""
        self.interface.require_features(data)
        raw = self.raw_images
        return self.model.traits.view(data, self.interface.vocabulary, raw.device, raw.precision)

    @property
    def batch_size(self) -> int:
        """No more than one search takes, so that a slow model's first captions come early."""
        on_gpu = self.model.device.type == "cuda"
        slow = max(SLOW_BATCH, LEAST_CAPTIONS // self.search.beam)
        return min(
            DECODE_BATCH if self.model.traits.reads_features or on_gpu else slow,
            self.model.images_at_once(self.search),
        )

    def decode(self, images: Images, n: int, agreement: bool) -> list[list[Caption]]:
        """As `candidates`, for images that have been encoded."""
        if not 1 <= n <= MOST_BEAM:
            raise InputError(f"--nbest must be from 1 to {MOST_BEAM}, not {n}")

        def of_rows(rows: list[int]) -> list[list[Caption]]:
            some = images.select(slice(rows[0], rows[-1] + 1)).to(self.model.device)
            return self._captions(some, n, agreement)

        with TURN:
            return in_halves(of_rows, list(range(len(images.features))))

    def _captions(self, images: Images, n: int, agree: bool) -> list[list[Caption]]:
        search = replace(self.search, beam=max(n, self.search.beam))
        ranker = ranker_of(self.model, search, self.members, self.rerank, self.rules)
        facts = self.model.traits.facts(self.model.vocabulary, images)
        found = [image[:n] for image in ranker(images, facts=facts)]
        agreements: list[list[float | None]] = [[1.0 if agree else None] * n] * len(found)
        if agree and len(self.members) > 1:
            tokens = as_tokens(found, self.interface.vocabulary).to(self.model.device)
            decoded = self.model.for_decoding(images)
            agreements = member_agreement(self.members, decoded, tokens).tolist()
        unfamiliar = self.model.familiarity.unfamiliar(images)
        return [
            [
                Caption(
                    one.text,
                    sum(one.log_probs),
                    agreement,
                    self._confidence(one),
                    odd,
                    one.doubtful,
                    one.verdict,
                )
                for one, agreement in zip(image, own, strict=False)
            ]
            for image, own, odd in zip(found, agreements, unfamiliar, strict=True)
        ]

    def _confidence(self, one: Candidate) -> float | None:
        """With too few candidates to compare, it is the geometric mean of the tokens' chances."""
        if one.confidence is None and not self.model.traits.copies_captions:
            return math.exp(fmean(one.log_probs))
        return one.confidence
