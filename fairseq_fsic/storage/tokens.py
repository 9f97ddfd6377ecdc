"""The token store: a pretrained model's vision tokens, for those images that a run has used.

DATA/tokens-1/MODEL/DIGEST.npy holds one image's tokens [R, D] in float16. The 1 is the format's
version, MODEL a digest of the model's name and revision, and DIGEST that of the image's bytes.
"""

import hashlib
import json
import shutil
import uuid
from pathlib import Path

import numpy as np

from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.storage.atomic import replacing
from fairseq_fsic.storage.versions import VERSIONS

FOLDER = f"tokens-{VERSIONS['token store']}"


class TokenStore:
    def __init__(self, data: Path, source: Source) -> None:
        # A folder has no revision, so new weights in it show only by their date.
        dates = (
            []
            if source.revision
            else sorted(f.stat().st_mtime_ns for f in Path(source.name).glob("*.safetensors"))
        )
        model = hashlib.sha256(json.dumps([*source, *dates]).encode()).hexdigest()[:16]
        self.folder = data / FOLDER / model

    def __contains__(self, digest: object) -> bool:
        return (self.folder / f"{digest}.npy").exists()

    def read(self, digest: str) -> np.ndarray:
        return np.load(self.folder / f"{digest}.npy")

    def write(self, digest: str, tokens: np.ndarray) -> None:
        with (
            replacing(self.folder / f"{digest}.npy", uuid.uuid4().hex) as draft,
            draft.open("wb") as file,
        ):
            np.save(file, tokens)


def share_tokens(earlier: Path, data: Path) -> None:
    """Give a new data set the tokens of the one that it grew from."""
    for file in (earlier / FOLDER).glob("*/*.npy"):
        twin = data / file.relative_to(earlier)
        twin.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, twin)
