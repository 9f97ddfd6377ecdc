"""The images on which recipes are compared: the validation set, or the pairs in turn."""

from fairseq_fsic.data.dataset import FOLDS, PreparedData
from fairseq_fsic.training.sizing import LEAST_VALID


def held_out_views(data: PreparedData) -> list[PreparedData]:
    """Each has a validation set that its training does not see. None, if it would be too small."""
    if data.unseen_images >= LEAST_VALID:
        return [data]
    if len({entry.picture for entry in data.parts["train"].entries}) >= LEAST_VALID:
        return [PreparedData(data.path, fold) for fold in range(1, FOLDS + 1)]
    return []
