"""Captioning with a trained model. It needs neither fairseq nor the training data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from tqdm import tqdm

from fairseq_fsic.assembly.building import restore_model
from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.assembly.raw_images import RawImages
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.members import check_search
from fairseq_fsic.core.symbols import PAD
from fairseq_fsic.core.uncertainty import member_agreement
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.errors import InputError
from fairseq_fsic.hardware.devices import default_device, in_halves
from fairseq_fsic.readers.images import Picture
from fairseq_fsic.settings import DECODE_BATCH, MOST_BEAM
from fairseq_fsic.storage.exports import read_model
from fairseq_fsic.storage.model_io import ModelIO

if TYPE_CHECKING:
    from fairseq_fsic.storage.dataset import PreparedData

T = TypeVar("T")


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float  # natural, under the ensemble, with the end token
    agreement: float | None  # 1 if the members predict alike along it; None if not asked for
    confidence: float | None = None  # ranks one model's captions by their likely quality
    unfamiliar: bool | None = None  # the image is unlike the training images; None if unknown


class Captioner:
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
    ) -> None:
        """Decoding is as the model was validated, unless an argument says otherwise.

        `encoder` is the new place of an encoder whose folder has moved.
        """
        self.model, self.interface, self.rerank = model, interface, rerank
        self.members = model.members(members)
        search = model.default_search(rerank)
        lenpen = search.lenpen if lenpen is None else lenpen
        check_search(beam, lenpen)
        self.search = replace(search, beam=beam or search.beam, lenpen=lenpen)
        self.raw_images = RawImages(interface, str(model.device), precision, encoder)

    @classmethod
    def load(
        cls,
        path: str | Path,
        device: str | None = None,
        *,
        pretrained_model: str | None = None,
        **decoding: Any,
    ) -> "Captioner":
        """Open an export, a run's folder or a checkpoint."""
        saved = read_model(Path(path), pretrained_model)
        saved.settings["pretrained_precision"] = decoding.get("precision", "auto")
        try:
            model = restore_model(saved)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        return cls(model.to(default_device(device)), saved.interface, **decoding)

    @property
    def encoder(self) -> Encoder:
        return self.raw_images.encoder

    def caption(self, images: Sequence[Picture] | Picture) -> list[str]:
        """The best caption for each path or PIL image."""
        return [found[0].text for found in self._of_pictures(images, 1, False)]

    def candidates(self, images: Sequence[Picture] | Picture, n: int = 1) -> list[list[Caption]]:
        """The n best captions for each image, with their scores."""
        return self._of_pictures(images, n, True)

    def stream(
        self, images: Iterable[Picture], n: int = 1, agreement: bool = True
    ) -> Iterator[list[Caption] | InputError]:
        """As `candidates`, as they come. An image that cannot be read gives its error."""
        for errors, batch in self.raw_images.batches(images, self._batch_size):
            found = iter(self._decode(batch, n, agreement) if batch else ())
            yield from (error or next(found) for error in errors)

    def stored(
        self, data: "PreparedData", rows: np.ndarray, n: int = 1, agreement: bool = False
    ) -> list[list[Caption]]:
        """As `candidates`, for rows of a data set's feature store."""
        from fairseq_fsic.data.batching import stored_images

        batches = stored_images(self.view_of(data), rows, self._batch_size)
        found = (one for images in batches for one in self._decode(images, n, agreement))
        return list(self.with_progress(found, len(rows)))

    def with_progress(self, results: Iterator[T], total: int) -> Iterator[T]:
        """The bar moves a batch at a time, or it would take a batch's time for one image's."""
        with tqdm(None, "Captioning", total, unit="image", delay=5) as bar:
            while batch := list(islice(results, self._batch_size)):
                bar.update(len(batch))
                yield from batch

    def view_of(self, data: "PreparedData") -> "PreparedData":
        """The data set with the features and the vocabulary that this model takes."""
        from fairseq_fsic.pretrained.data import seen_by

        self.interface.require_features(data)
        raw = self.raw_images
        return seen_by(self.interface.vocabulary, data, raw.device, raw.precision)

    @property
    def _batch_size(self) -> int:
        """No more than one search takes, so that a slow model's first captions come early."""
        return min(DECODE_BATCH, self.model.images_at_once(self.search))

    def _of_pictures(
        self, images: Sequence[Picture] | Picture, n: int, agreement: bool
    ) -> list[list[Caption]]:
        pictures, results = [images] if isinstance(images, Picture) else list(images), []
        for found in self.with_progress(self.stream(pictures, n, agreement), len(pictures)):
            if isinstance(found, InputError):
                raise found
            results.append(found)
        return results

    def _decode(self, images: Images, n: int, agreement: bool) -> list[list[Caption]]:
        if not 1 <= n <= MOST_BEAM:
            raise InputError(f"--nbest must be from 1 to {MOST_BEAM}, not {n}")

        def of_rows(rows: list[int]) -> list[list[Caption]]:
            some = images.select(slice(rows[0], rows[-1] + 1)).to(self.model.device)
            return self._captions(some, n, agreement)

        return in_halves(of_rows, list(range(len(images.features))))

    def _captions(self, images: Images, n: int, agree: bool) -> list[list[Caption]]:
        search = replace(self.search, beam=max(n, self.search.beam))
        found, merit = self.model.ranked(images, search, self.members, self.rerank)
        tokens, totals = found.tokens[:, :n], found.log_probs[:, :n].sum(2)
        confidence = (totals / tokens.ne(PAD).sum(2)).exp() if merit is None else merit[:, :n]
        agreement = torch.full_like(totals, math.nan)
        if agree:
            agreement = member_agreement(self.members, self.model.for_decoding(images), tokens)
        columns = (p.tolist() for p in (tokens, totals, agreement, confidence, found.scores[:, :n]))
        decode, unfamiliar = self.interface.vocabulary.decode, self.model.familiarity.unfamiliar
        return [
            [
                Caption(decode(ids), total, value if agree else None, sure, odd)
                for ids, total, value, sure, score in zip(*image, strict=True)
                if score > -math.inf
            ]
            for odd, *image in zip(unfamiliar(images), *columns, strict=True)
        ]
