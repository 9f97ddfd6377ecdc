"""Where each image's and each caption's features come from."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import is_data_set
from fairseq_fsic.common.identity import DEFAULT_ENCODER, Identity, describe
from fairseq_fsic.data import given_features as sources
from fairseq_fsic.data.collect import place
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.feature_store import Named
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.encoders.extraction import BLOCK, NOTHING, Extraction
from fairseq_fsic.encoders.loading import find_encoder
from fairseq_fsic.readers.features import Precomputed
from fairseq_fsic.settings import PrepareSettings
from fairseq_fsic.text.words import clean


class Features:
    """Given features are read, and the rest are extracted into `folder`."""

    def __init__(self, settings: PrepareSettings, entries: list[Entry], folder: Path) -> None:
        self.settings, self.folder = settings, folder
        self.earlier: PreparedData | None = None
        self.encoder: Encoder | None = None
        self.images: Precomputed | None = None
        self.texts: Precomputed | None = None
        self.known: dict[tuple[str, str], np.ndarray] = {}  # so that nothing is encoded twice
        if settings.features and is_data_set(Path(settings.features)):
            self.earlier = PreparedData(Path(settings.features))
            self.images = sources.earlier_images(self.earlier)
            self.texts = sources.earlier_texts(self.earlier)
        elif settings.features:
            self.images = sources.open_given(Path(settings.features), settings.read_options())
        if settings.text_features:
            self.texts = sources.open_given(
                Path(settings.text_features), settings.read_options(), text=True
            )
        self.keys = sources.match_images(entries, self.images) if self.images else {}
        if self.images and not (self.earlier and self.earlier.store.encoder):
            # An image may lack features only if its file is missing too, which the check reports.
            expected = [entry for entry in entries if entry.digest or not settings.images]
            sources.require(self.images, [e.name for e in expected if not self.has(e)], "images")

    def has(self, entry: Entry) -> bool:
        return place(entry) in self.keys

    @property
    def identity(self) -> Identity | None:
        return self.encoder.identity if self.encoder else None

    @property
    def has_text(self) -> bool:
        return self.texts is not None or bool(self.encoder and self.encoder.reads_text)

    def load_encoder(self, entries: list[Entry]) -> None:
        settings = self.settings
        recorded = self.earlier.store.encoder if self.earlier else None
        if settings.encoder or not settings.features:
            name = settings.encoder or DEFAULT_ENCODER
            source = find_encoder(
                name, recorded.revision if recorded and _is(name, recorded) else None
            )
            self.encoder = Encoder(
                source, settings.grid, settings.crop, settings.device, settings.precision
            )
        elif settings.grid or settings.crop:
            raise InputError("--grid and --crop need --encoder: given features stay as they are")
        elif recorded:
            self.encoder = Encoder.restore(recorded, settings.device, settings.precision)
        if recorded and recorded != self.identity:
            raise InputError(
                f"{settings.features}: its features come from {describe(recorded)}, "
                f"not from {describe(self.identity)}"
            )
        if self.encoder and self.images and not recorded:
            self._compare(self.encoder, self.images, entries)

    def of_images(self, entries: list[Entry]) -> Iterator[Named]:
        extracted = iter(self._extract_images(entries))
        for entry in entries:
            if self.images and self.has(entry):
                yield entry.name, self.images.read(self.keys[place(entry)])
            elif ("image", place(entry)) in self.known:
                yield entry.name, self.known["image", place(entry)]
            else:
                yield entry.name, next(extracted)

    def of_captions(self, captions: list[str]) -> Iterator[Named]:
        extracted = iter(self._extract_captions(captions))
        for caption in captions:
            if self.texts and clean(caption) in self.texts.index:
                yield repr(caption), sources.pooled(self.texts.read(clean(caption)))[None]
            elif ("text", caption) in self.known:
                yield repr(caption), self.known["text", caption]
            else:
                yield repr(caption), next(extracted)

    def image_vectors(self, entries: list[Entry]) -> np.ndarray:
        """[B, D] for a few images, ahead of the rest."""
        self.extract(entries, [], (0, 1))
        found = [values for _, values in self.of_images(entries)]
        self.known |= {
            ("image", place(e)): v for e, v in zip(entries, found, strict=True) if not self.has(e)
        }
        return np.stack(list(map(sources.pooled, found)))

    def text_vectors(self, captions: list[str]) -> np.ndarray:
        """[B, D] for a few captions, ahead of the rest."""
        distinct = list(dict.fromkeys(captions))
        self.extract([], distinct, (0, 1))
        found = zip(distinct, list(self.of_captions(distinct)), strict=True)
        self.known |= {("text", text): values for text, (_, values) in found}
        return np.concatenate([self.known["text", text] for text in captions])

    def extract(self, entries: list[Entry], captions: list[str], shard: tuple[int, int]) -> None:
        """Run the encoder on this shard of whatever was not given."""
        self._extract_images(entries).run("image", *shard)
        self._extract_captions(captions).run("caption", *shard)

    def _extract_images(self, entries: list[Entry]) -> Extraction:
        todo = [entry for entry in entries if not self.has(entry)]
        todo = [entry for entry in todo if ("image", place(entry)) not in self.known]
        if not self.encoder:
            return NOTHING
        paths, digests = [place(entry) for entry in todo], [str(entry.digest) for entry in todo]
        cache = self.encoder.cache_in(self.settings.caches or [self.folder])
        block = 1 if self.settings.caches else BLOCK
        return Extraction(cache, paths, digests, self.encoder.images, block)

    def _extract_captions(self, captions: list[str]) -> Extraction:
        todo = [text for text in captions if not (self.texts and clean(text) in self.texts.index)]
        todo = [text for text in todo if ("text", text) not in self.known]
        if self.encoder and self.encoder.reads_text:
            cache = self.encoder.cache_in(self.settings.caches or [self.folder], "text")
            return Extraction(cache, todo, list(map(digest_of, todo)), self.encoder.texts)
        if self.texts:
            sources.require(self.texts, todo, "captions")
        return NOTHING

    def _compare(self, encoder: Encoder, given: Precomputed, entries: list[Entry]) -> None:
        """Refuse a wrong --encoder now, as it would write nonsense for raw images later."""
        entry = next((entry for entry in entries if entry.digest), entries[0])
        theirs = given.read(self.keys[place(entry)])
        ours = next(encoder.images([place(entry) if entry.digest else Image.new("RGB", (8, 8))]))
        claim = f"{given.path}: these are not features of {describe(encoder.identity)}"
        if ours.shape != theirs.shape:
            raise InputError(f"{claim}: their shape is {theirs.shape}, not {ours.shape}")
        a, b = sources.pooled(ours), sources.pooled(theirs)
        cosine = float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
        if entry.digest and not cosine > 0.8:
            raise InputError(f"{claim}: for {entry.name}, the cosine between them is {cosine:.2f}")


def _is(name: str, recorded: Identity) -> bool:
    return recorded.name in (name, str(Path(name).resolve()))
