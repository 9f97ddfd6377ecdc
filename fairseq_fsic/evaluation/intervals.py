"""Bootstrap intervals for a mean of per-image scores."""

from typing import NamedTuple

import numpy as np

RESAMPLES, AT_ONCE = 2000, 50


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        mean, low, high = (round(value, 1) + 0 for value in self)  # the sum turns -0.0 into 0.0
        return f"{mean:.1f} [{low:.1f}, {high:.1f}]"


def bootstrap(scores: np.ndarray) -> Interval:
    """A 95% interval from scores [seeds, images], resampling both.

    For a paired comparison, pass the difference of two such arrays.
    """
    generator = np.random.default_rng(0)
    seeds, images = scores.shape
    means = [
        scores[
            generator.integers(seeds, size=(AT_ONCE, seeds, 1)),
            generator.integers(images, size=(AT_ONCE, 1, images)),
        ].mean((1, 2))
        for _ in range(RESAMPLES // AT_ONCE)
    ]
    low, high = np.percentile(means, [2.5, 97.5])
    return Interval(float(scores.mean()), float(low), float(high))
