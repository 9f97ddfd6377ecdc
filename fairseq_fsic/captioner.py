"""Captioning with a trained model. It needs neither fairseq nor the training data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from fairseq_fsic.assembly.building import build_model
from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.uncertainty import member_agreement
from fairseq_fsic.data.batching import DECODE_BATCH, stored_images
from fairseq_fsic.encoders.encoder import Encoder, Picture, default_device
from fairseq_fsic.errors import InputError
from fairseq_fsic.pretrained.data import seen_by
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.exports import read_model
from fairseq_fsic.storage.model_io import ModelIO


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float  # natural, under the ensemble, with the end token
    agreement: float | None  # 1 if the members predict alike along it; None if not asked for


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
    ) -> None:
        """Decoding is as the model was validated, unless an argument says otherwise."""
        self.model, self.interface, self.rerank = model, interface, rerank
        self.members = model.members(members)
        search = model.default_search(rerank)
        lenpen = search.lenpen if lenpen is None else lenpen
        self.search = replace(search, beam=beam or search.beam, lenpen=lenpen)

    @classmethod
    def load(cls, path: str | Path, device: str | None = None, **decoding: object) -> "Captioner":
        """Open an export, a run's folder or a checkpoint."""
        saved = read_model(Path(path))
        model = build_model(saved.settings, saved.interface)
        model.students = nn.ModuleList()
        try:
            model.load_state_dict(saved.weights)
        except (RuntimeError, KeyError) as error:
            raise InputError(f"{path}: the weights do not fit {saved.settings['_name']}") from error
        return cls(model.to(default_device(device)), saved.interface, **decoding)  # type: ignore[arg-type]

    @cached_property
    def encoder(self) -> Encoder:
        if self.interface.encoder is None:
            raise InputError(
                "this model was trained on given features whose encoder is unknown, so it cannot "
                "caption raw images. Use `fsic evaluate` on prepared features, or name the "
                "encoder with `fsic prepare --encoder` and train again"
            )
        return Encoder.restore(self.interface.encoder, str(self.model.space.mean.device))

    def caption(self, images: Sequence[Picture] | Picture) -> list[str]:
        """The best caption for each path or PIL image."""
        return [found[0].text for found in self._decode(self._encode(images), 1, False)]

    def candidates(self, images: Sequence[Picture] | Picture, n: int = 1) -> list[list[Caption]]:
        """The n best captions for each image, with their scores."""
        return list(self._decode(self._encode(images), n, True))

    def stored(
        self, data: PreparedData, rows: np.ndarray, n: int = 1, agreement: bool = False
    ) -> list[list[Caption]]:
        """As `candidates`, for rows of a data set's feature store."""
        self.interface.require_features(data)
        found = self._decode(
            stored_images(seen_by(self.interface.vocabulary, data), rows), n, agreement
        )
        return list(tqdm(found, "Captioning", len(rows), delay=2))

    def _encode(self, images: Sequence[Picture] | Picture) -> Iterator[Images]:
        pictures = [images] if isinstance(images, Picture) else list(images)
        features = iter(tqdm(self.encoder.images(pictures), "Captioning", len(pictures), delay=5))
        while batch := list(islice(features, DECODE_BATCH)):
            yield Images(torch.from_numpy(np.stack(batch)))

    def _decode(self, batches: Iterable[Images], n: int, agree: bool) -> Iterator[list[Caption]]:
        search = replace(self.search, beam=max(n, self.search.beam))
        decode, device = self.interface.vocabulary.decode, self.model.space.mean.device
        for batch in batches:
            images = batch.to(device)
            found = self.model.caption(images, search, self.members, self.rerank)
            tokens, totals = found.tokens[:, :n], found.log_probs[:, :n].sum(2)
            agreement = torch.full_like(totals, math.nan)
            if agree:
                agreement = member_agreement(
                    self.members, self.model.space.for_decoding(images), tokens
                )
            columns = (part.tolist() for part in (tokens, totals, agreement, found.scores[:, :n]))
            for image in zip(*columns, strict=True):
                yield [
                    Caption(decode(ids), total, value if agree else None)
                    for ids, total, value, score in zip(*image, strict=True)
                    if score > -math.inf
                ]
