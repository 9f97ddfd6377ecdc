"""The inner loop's step and noise, for features of another size than the authors'."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.tasks.checks import RunSettings

# The root mean square of features that suit a rate of 1, as ResNet-50's 0.146 suits 0.05.
SUITED_SIZE = 0.65
IMAGES, TOLERANCE = 64, 4


def relative_size(run: RunSettings, data: PreparedData) -> float:
    """Of the features that the decoders see."""
    if run.feature_space == "centred":
        return run.feature_scale / SUITED_SIZE
    rows = [*data.split("train").rows, *data.unpaired_image_rows[:IMAGES]][:IMAGES]
    features = np.concatenate([data.store.read(row) for row in rows])
    return float(np.sqrt(np.square(features, dtype=float).mean())) / SUITED_SIZE


def scaled_to(settings: Any, size: float) -> Any:
    """Features c times as large have gradients c times as small, and c times as far to go."""
    return replace(
        settings, inner_lr=settings.inner_lr * size**2, pseudo_sigma=settings.pseudo_sigma * size
    )


def misfit(run: RunSettings, data: PreparedData) -> str | None:
    """A warning, if the authors' step is far from what these features need."""
    authors = (run.inner_scale, run.inner_lr, run.pseudo_space) == ("fixed", 1, "backbone")
    if not (authors and run.inverts and run.inner_steps) or run.is_pretrained:
        return None
    rate = relative_size(run, data) ** 2
    if 1 / TOLERANCE <= rate <= TOLERANCE:
        return None
    return (
        f"The inner loop's rate of 1 does not suit features of this size, which need about "
        f"{rate:.2g}. --inner-scale fitted adapts it."
    )
