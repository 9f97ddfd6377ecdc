"""Does the encoder's text side understand these captions?"""

from typing import NamedTuple

import numpy as np

from fairseq_fsic.data.dataset import PreparedData

MOST_IMAGES = 200  # enough to tell, and quick to embed
LEAST_IMAGES = 5
THRESHOLD = 0.75


class Alignment(NamedTuple):
    score: float  # how often a caption is nearer its own image than another: 0.5 is chance
    images: int

    @property
    def poor(self) -> bool:
        return self.images >= LEAST_IMAGES and self.score < THRESHOLD

    def warning(self) -> str:
        return (
            "The encoder's text side does not understand these captions: one is nearer to its own "
            f"image than to another only {self.score:.0%} of the time, and 50% is chance. Of the "
            "small decoders, --recipe fast does not need it."
        )


def alignment_of(data: PreparedData) -> Alignment | None:
    """What `prepare` measured, if there was a text side to measure."""
    return data.manifest["alignment"] and Alignment(**data.manifest["alignment"])


def text_is_useful(data: PreparedData) -> bool:
    measured = alignment_of(data)
    return measured is not None and not measured.poor


def measure_alignment(images: np.ndarray, texts: np.ndarray, owners: np.ndarray) -> Alignment:
    """Caption `texts[i]` was written for `images[owners[i]]`."""
    similarity = centred(texts) @ centred(images).T
    own = similarity[np.arange(len(texts)), owners][:, None]
    wins = (own > similarity).sum(1) + ((own == similarity).sum(1) - 1) / 2
    return Alignment(float(wins.mean() / max(1, len(images) - 1)), len(images))


def centred(vectors: np.ndarray) -> np.ndarray:
    def unit(x: np.ndarray) -> np.ndarray:
        return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)

    vectors = unit(vectors.astype(np.float64))
    return unit(vectors - vectors.mean(0))
