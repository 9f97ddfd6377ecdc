"""Bootstrap intervals for a mean of per-image scores."""

from typing import NamedTuple

import numpy as np

RESAMPLES = 2000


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
        scores[generator.integers(seeds, size=seeds)][
            :, generator.integers(images, size=images)
        ].mean()
        for _ in range(RESAMPLES)
    ]
    low, high = np.percentile(means, [2.5, 97.5])
    return Interval(float(scores.mean()), float(low), float(high))
