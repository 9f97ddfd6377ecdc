"""Captioning with a trained model. It needs neither fairseq nor the training data."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat, tee
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fairseq_fsic.assembly.building import restore_model
from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.assembly.ranker import ranker_of
from fairseq_fsic.assembly.raw_images import RawImages
from fairseq_fsic.assembly.saved import Saved, read_model
from fairseq_fsic.common.devices import TURN, default_device, fills_gpu, in_halves
from fairseq_fsic.common.entries import Asked, context_value
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.common.settings import DECODE_BATCH, MOST_BEAM
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.losses import CHUNK_LOGITS
from fairseq_fsic.core.members import check_search
from fairseq_fsic.core.uncertainty import member_agreement
from fairseq_fsic.decoders.registry import traits_of
from fairseq_fsic.decoders.traits import Context
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.project.project import Project
from fairseq_fsic.ranking.cider import as_tokens
from fairseq_fsic.ranking.rules import Rules
from fairseq_fsic.readers.images import Picture

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

log = logging.getLogger(__name__)

SLOW_BATCH = 8  # images, for a pretrained model on a CPU
T = TypeVar("T")
Pictures = Sequence[Picture] | Picture
Contexts = Sequence[Context] | Context | None


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float  # natural, under the ensemble, with the end token
    agreement: float | None  # 1 if the members predict alike along it; None if not asked for
    confidence: float | None = None  # ranks one model's captions by their likely quality
    unfamiliar: bool | None = None  # the image is unlike the training images; None if unknown
    doubtful: tuple[str, ...] = ()  # its words that few of the image's other candidates have


class Captioner:
    """Several threads may use it, or several of them, at once."""

    path: Path | None = None  # of its export, run or checkpoint
    saved: Saved | None = None
    project: Project | None = None  # which has the context of its own images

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
        avoided = avoid.split(",") if isinstance(avoid, str) else avoid
        self.rules = Rules(
            model.form, max_words, starts_with, tuple(filter(None, map(str.strip, avoided)))
        )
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
        cls,
        path: str | Path,
        device: str | None = None,
        *,
        pretrained_model: str | None = None,
        prompt: str | None = None,
        **decoding: Any,
    ) -> "Captioner":
        """Open a project, an export, a run's folder or a checkpoint."""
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

    def caption(self, images: Pictures, context: Contexts = None) -> list[str]:
        """The best caption for each path, PIL image or file's bytes.

        `context` maps columns to values: one map for all the images, or one for each.
        """
        return [found[0].text for found in self._of_pictures(images, context, 1, False)]

    def candidates(
        self, images: Pictures, n: int = 1, context: Contexts = None
    ) -> list[list[Caption]]:
        """The n best captions for each image, with their scores."""
        return self._of_pictures(images, context, n, True)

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

    def context_of(self, picture: Picture, given: Context) -> Context:
        """What is given, and where that is nothing, the image's row in the project."""
        if given or not (self.project and self.columns):
            return given
        found = self.project.context_of(picture)
        return Asked(found, given.prompt) if isinstance(given, Asked) else found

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
        """The bar moves a batch at a time, or it would take a batch's time for one image's."""
        if total > self.batch_size:  # or the bar would take loading for part of the first batch
            with TURN:
                self.raw_images.load_words()
                self.members[0].head()
        with closing(Bar("Captioning", total, "image")) as bar:
            while batch := list(islice(results, self.batch_size)):
                bar.reach(bar.state.done + len(batch))
                yield from batch

    def warn_of_unread(self, contexts: Sequence[Context]) -> None:
        """Context that the model does not read, and any that it misses."""
        read = {column.casefold() for column in self.columns}
        given = dict.fromkeys(column for context in contexts for column in context)
        if unread := [column for column in given if column.strip().casefold() not in read]:
            log.warning("The model does not read these columns: %s.", ", ".join(unread))
        lacking = [c for c in self.columns if not any(context_value(one, c) for one in contexts)]
        if lacking and contexts and not self.project:
            log.warning("The model would also read these columns: %s.", ", ".join(lacking))

    def view_of(self, data: "PreparedData") -> "PreparedData":
        """The data set with the features and the vocabulary that this model takes."""
        self.interface.require_features(data)
        raw = self.raw_images
        return self.model.traits.view(data, self.interface.vocabulary, raw.device, raw.precision)

    @property
    def batch_size(self) -> int:
        """No more than one search takes, so that a slow model's first captions come early."""
        on_gpu = self.model.device.type == "cuda"
        return min(
            DECODE_BATCH if self.model.traits.reads_features or on_gpu else SLOW_BATCH,
            self.model.images_at_once(self.search),
        )

    def _of_pictures(
        self, images: Pictures, context: Contexts, n: int, scores: bool
    ) -> list[list[Caption]]:
        pictures, results = [images] if isinstance(images, Picture) else list(images), []
        each = (
            [context or {}] * len(pictures) if isinstance(context, Mapping | None) else [*context]
        )
        if len(each) != len(pictures):
            raise InputError(f"there are {len(pictures)} images, but context for {len(each)}")
        self.warn_of_unread(each)
        for found in self.with_progress(
            self.stream(pictures, n, scores, each, scores), len(pictures)
        ):
            if isinstance(found, InputError):
                raise found
            results.append(found)
        return results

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
        found = [image[:n] for image in replace(ranker, doubts=True)(images)]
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
                    math.exp(fmean(one.log_probs)) if one.merit is None else one.merit,
                    odd,
                    one.doubtful,
                )
                for one, agreement in zip(image, own, strict=False)
            ]
            for image, own, odd in zip(found, agreements, unfamiliar, strict=True)
        ]
