"""What the teachers write for a few unpaired images, for the log and for TensorBoard."""

from contextlib import closing, suppress

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.records import record
from fairseq_fsic.core.terms.images import DistillationSettings, pseudo_captions
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.images import load_image

IMAGES, SIDE = 4, 224


def log_pseudo_captions(
    model: CaptionModel,
    data: PreparedData,
    rows: np.ndarray,
    settings: DistillationSettings,
    update: int,
    tensorboard: str | None,
) -> None:
    rows = np.sort(rows[:IMAGES])
    unpaired = data.parts["unpaired"]
    entries = [unpaired.entries[i] for i in np.flatnonzero(np.isin(unpaired.rows, rows))]
    found = pseudo_captions(model, next(stored_images(data, rows)).to(model.device), settings)
    captions = [
        [[data.vocabulary.decode(ids), round(w, 3)] for ids, w in zip(*image, strict=True) if w]
        for image in zip(found.tokens.tolist(), found.weights.tolist(), strict=True)
    ]
    names = [entry.name for entry in entries]
    record("pseudo_captions", num_updates=update, images=dict(zip(names, captions, strict=True)))
    if not tensorboard:
        return
    with closing(SummaryWriter(f"{tensorboard}/pseudo_captions")) as writer:
        for number, (entry, own) in enumerate(zip(entries, captions, strict=True), 1):
            lines = "\n".join(f"    {weight:.2f}  {text!r}" for text, weight in own)  # as code
            writer.add_text(f"image {number}", lines, update)
            with suppress(InputError):  # it may have been given only as features
                picture = np.array(load_image(str(entry.path), SIDE))
                writer.add_image(f"image {number}", picture, update, dataformats="HWC")
