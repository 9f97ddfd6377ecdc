"""A tower that a project's images go through only once."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.data.token_store import TokenStore
from fairseq_fsic.decoders.traits import Context, Kept
from fairseq_fsic.readers.images import Picture, file_digest
from fairseq_fsic.vlm.requests import Request, Tensors, Tower


def token_store_of(tower: Tower, data: Path) -> TokenStore:
    spec = tower.vocabulary.spec
    key = [spec.source.revision, tower.vocabulary.options, spec.squash, tower.dtype]
    keys = [[*key, "int8"], key] if tower.int8 else [key]  # exact tokens serve as well
    return TokenStore(data, *map(digest_of, keys))


class Loaded(NamedTuple):
    digest: str | None  # of an image whose tokens are kept
    content: Image.Image | Tensors


class KeepingTower:
    def __init__(self, tower: Tower, kept: Kept) -> None:
        self.tower, self.int8, self.photos = tower, tower.int8, kept.photos.resolve()
        self.store = token_store_of(tower, kept.data)

    def load(self, picture: Picture) -> Loaded:
        file = Path(picture) if isinstance(picture, str | Path) else None
        own = file and file.is_file() and file.resolve().is_relative_to(self.photos)
        digest = file_digest(file) if file and own else None
        return Loaded(digest, self.store.read(digest) or self.tower.load(picture))

    def each(self, shown: Iterable[tuple[Loaded, Context]]) -> Iterator[Request]:
        shown = iter(shown)
        while batch := list(islice(shown, self.tower.batch_size)):
            seen = self.tower.see(c for (_, c), _ in batch if isinstance(c, Image.Image))
            for (digest, content), context in batch:
                if isinstance(content, Image.Image):
                    content = next(seen)
                    if digest:
                        self.store.write(digest, content)
                yield self.tower.request(content, context)
