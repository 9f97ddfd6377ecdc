"""Bootstrap intervals for a mean of per-image scores."""

from typing import NamedTuple

import numpy as np

RESAMPLES = 2000


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.1f} [{self.low:.1f}, {self.high:.1f}]"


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
