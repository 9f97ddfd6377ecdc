"""What a frozen network made of an image or a text, so that it never sees one twice.

HOME/tokens-2/NETWORK/DIGEST.safetensors holds the tensors of one item. The 2 is the format's
version, NETWORK a digest of the model, its preprocessing and its precision, and DIGEST that of the
image's bytes or of the text. HOME is a project, or a data set outside any project.
"""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fairseq_fsic.common.formats import CACHE

Tensors = dict[str, Tensor]


class Cache:
    def __init__(self, homes: Sequence[Path], *networks: str) -> None:
        """It reads under every home and network, and writes under the first of each.

        Where that home is read-only, it writes into the user's own cache.
        """
        own = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fairseq-fsic"
        places = [homes[0], own, *homes[1:]] if homes else []
        self.folders = [place / CACHE / network for network in networks for place in places]

    def has(self, digest: str | None) -> bool:
        return any(map(Path.exists, self._paths(digest)))

    def read(self, digest: str | None) -> Tensors | None:
        for path in filter(Path.exists, self._paths(digest)):
            with suppress(SafetensorError):  # a power cut can leave one empty
                return load_file(path)
        return None

    def write(self, digest: str, tensors: Tensors) -> None:
        if not self.folders:
            return
        usual, fallback, *_ = self._paths(digest)
        try:
            _write(usual, tensors)
        except OSError:
            if os.access(next(filter(Path.exists, usual.parents)), os.W_OK):
                raise
            _write(fallback, tensors)

    def _paths(self, digest: str | None) -> list[Path]:
        return [folder / f"{digest}.safetensors" for folder in self.folders]


def _write(path: Path, tensors: Tensors) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(save({name: tensor.contiguous() for name, tensor in tensors.items()}))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
