"""Which unpaired images to caption next."""

from pathlib import Path

import numpy as np
import torch

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.core.uncertainty import most_covering
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.entries import Entry
from fairseq_fsic.errors import InputError
from fairseq_fsic.storage.dataset import PreparedData


def suggest_images(captioner: Captioner, data: PreparedData, count: int) -> list[tuple[str, str]]:
    """Each image's name as `prepare` will find it, with a draft caption."""
    captioner.interface.require_features(data)
    unpaired, space = data.split("unpaired"), captioner.model.space
    if count > len(unpaired.rows):
        raise InputError(
            f"--count is {count}, but {data.path} has {len(unpaired.rows)} unpaired images"
        )

    def directions(rows: np.ndarray) -> torch.Tensor:
        batches = stored_images(data, rows)
        return torch.cat([space.directions(batch.to(space.mean.device)).cpu() for batch in batches])

    chosen = most_covering(directions(unpaired.rows), directions(data.parts["train"].rows), count)
    drafts = captioner.stored(data, unpaired.rows[chosen])
    names = [_name(unpaired.entries[i], data.manifest["images"]) for i in chosen]
    return [(name, draft[0].text) for name, draft in zip(names, drafts, strict=True)]


def _name(entry: Entry, folder: str | None) -> str:
    inside = (
        folder and entry.path and Path(folder, entry.name).resolve() == Path(entry.path).resolve()
    )
    return entry.name if inside or not entry.path else entry.path
