"""Running an encoder over many items, in blocks that survive an interruption."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.progress import tracked

BLOCK = 128


class Extraction:
    """A block's file is named by what went into it, so a stale one is never taken for it."""

    def __init__(
        self,
        folder: Path,
        encoder: str,
        items: Sequence[str],
        digests: Sequence[str],
        encode: Callable[[Sequence[str]], Iterator[np.ndarray]],
    ) -> None:
        self.encode = encode
        self.blocks: list[tuple[Path, Sequence[str]]] = []
        for start in range(0, len(items), BLOCK):
            content = "\n".join([encoder, *digests[start : start + BLOCK]])
            name = hashlib.sha256(content.encode()).hexdigest()
            self.blocks.append((folder / f"{name}.npy", items[start : start + BLOCK]))

    def run(self, unit: str, shard: int = 0, shards: int = 1) -> None:
        blocks = self.blocks[shard::shards]
        missing = [(path, items) for path, items in blocks if not path.exists()]
        if not missing:
            return
        todo = [item for _, items in missing for item in items]
        total = sum(len(items) for _, items in blocks)
        features = tracked(self.encode(todo), f"Encoding {unit}s", total, unit, total - len(todo))
        for path, items in missing:
            block = np.stack(list(islice(features, len(items))))
            with replacing(path, uuid.uuid4().hex) as draft, draft.open("wb") as file:
                np.save(file, block)
        next(features, None)  # lets the progress bar finish

    def __iter__(self) -> Iterator[np.ndarray]:
        for path, _ in self.blocks:
            yield from np.load(path)


NOTHING = Extraction(Path(), "", (), (), lambda items: iter(()))


def discard_blocks(folder: Path) -> None:
    """Only our own files, as a user may have a folder of the same name."""
    for path in folder.iterdir() if folder.is_dir() else ():
        if re.fullmatch(r"\.?[0-9a-f]{64}\.npy(\.draft\w*)?", path.name):
            path.unlink()
    with suppress(OSError):
        folder.rmdir()
