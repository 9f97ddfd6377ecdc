"""Running an encoder over many items, through the cache, so that an interruption loses little."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.data.cache import Cache

BLOCK = 128  # items in one file of the cache, where no item is wanted again by itself
FEATURES = "features"


class Extraction:
    def __init__(
        self,
        cache: Cache,
        items: Sequence[str],
        digests: Sequence[str],
        encode: Callable[[Sequence[str]], Iterator[np.ndarray]],
        block: int = BLOCK,
    ) -> None:
        self.cache, self.encode = cache, encode
        self.blocks: list[tuple[str, Sequence[str]]] = []
        for start in range(0, len(items), block):
            own = digests[start : start + block]
            name = digest_of(own) if own[1:] else own[0]
            self.blocks.append((name, items[start : start + block]))

    def run(self, unit: str, shard: int = 0, shards: int = 1) -> None:
        blocks = self.blocks[shard::shards]
        missing = {name: items for name, items in blocks if not self.cache.has(name)}
        if not missing:
            return
        todo = [item for items in missing.values() for item in items]
        total = sum(len(items) for _, items in blocks)
        features = tracked(self.encode(todo), f"Encoding {unit}s", total, unit, total - len(todo))
        for name, items in missing.items():
            block = np.stack(list(islice(features, len(items))))
            self.cache.write(name, {FEATURES: torch.from_numpy(block)})
        next(features, None)  # lets the progress bar finish

    def __iter__(self) -> Iterator[np.ndarray]:
        for name, items in self.blocks:
            found = self.cache.read(name)
            yield from found[FEATURES].numpy() if found else self.encode(items)


NOTHING = Extraction(Cache([]), (), (), lambda items: iter(()))
