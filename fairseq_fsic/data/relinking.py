"""A data set's images may move. Only the places that it records then change."""

import filecmp
import json
from collections.abc import Mapping
from pathlib import Path

from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.data.dataset import PreparedData


def relink(data: PreparedData, places: Mapping[str | None, str | None], root: Path | None) -> bool:
    """`places` has the images' paths by their digests. False if none has moved."""
    entries = [entry for part in data.parts.values() for entry in part.entries]
    moved = False
    for entry in (one for one in entries if one.digest in places and one.digest):
        if entry.path != places[entry.digest] and not _is_twin(entry.path, places[entry.digest]):
            entry.path, moved = places[entry.digest], True
    if moved:
        listed = {name: list(map(vars, part.entries)) for name, part in data.parts.items()}
        stored = json.loads((data.path / "dataset.json").read_bytes())
        stored |= {"images": root and str(root.resolve()), "made_at": str(data.path.resolve())}
        write_text(data.path / "images.json", json.dumps(listed))
        write_text(data.path / "dataset.json", json.dumps(stored, indent=1))
    return moved


def _is_twin(recorded: str | None, found: str | None) -> bool:
    """Two files may have the same bytes, and each keeps its own place."""
    return bool(
        recorded and found and Path(recorded).is_file() and filecmp.cmp(recorded, found, False)
    )
