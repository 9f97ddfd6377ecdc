"""The token store: what a pretrained model's tower makes of those images that a run has used.

DATA/tokens-2/KEY/DIGEST.safetensors holds one image's tensors. The 2 is the format's version, KEY a
digest of the model, its preprocessing and its precision, and DIGEST that of the image's bytes.
Where DATA is read-only, the files go into the user's cache.
"""

import os
import shutil
import uuid
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.data.versions import VERSIONS

FOLDER = f"tokens-{VERSIONS['token store']}"


class TokenStore:
    def __init__(self, data: Path, *keys: str) -> None:
        """It writes under the first key, and reads under any."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fairseq-fsic"
        self.folders = [place / FOLDER / key for key in keys for place in (data, cache)]

    def find(self, digest: str | None) -> Path | None:
        return next(filter(Path.exists, self._paths(digest)), None)

    def read(self, digest: str | None) -> dict[str, Tensor] | None:
        return load_file(path) if (path := self.find(digest)) else None

    def write(self, digest: str | None, tensors: dict[str, Tensor]) -> None:
        own, cached, *_ = self._paths(digest)
        try:
            _write(own, tensors)
        except OSError:
            _write(cached, tensors)

    def _paths(self, digest: str | None) -> list[Path]:
        return [folder / f"{digest}.safetensors" for folder in self.folders]


def _write(path: Path, tensors: dict[str, Tensor]) -> None:
    with replacing(path, uuid.uuid4().hex) as draft:
        draft.write_bytes(save(tensors))


def share_tokens(earlier: Path, data: Path) -> None:
    """Give a new data set the tokens of the one that it grew from."""
    for file in earlier.glob("tokens-*/*/[!.]*"):
        if (twin := data / file.relative_to(earlier)).exists():
            continue
        twin.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file, twin)
        except OSError:  # not every file system has links
            shutil.copyfile(file, twin)
