"""Which unpaired images are most worth a caption, be it a person's or a model's."""

import numpy as np
import torch

from fairseq_fsic.data.batching import fit_parts, stored_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.models.uncertainty import most_covering


def covering_images(data: PreparedData, count: int) -> list[int]:
    """Positions among the unpaired images, the most useful first."""
    space = fit_parts(data, SampleSettings(memory_captions=0), "predicted").space

    def directions(rows: np.ndarray) -> torch.Tensor:
        found = [space.directions(batch) for batch in stored_images(data, rows)]
        return torch.cat(found) if found else torch.zeros(0)

    unpaired = directions(data.unpaired_image_rows)
    return most_covering(unpaired, directions(data.parts["train"].rows), min(count, len(unpaired)))
