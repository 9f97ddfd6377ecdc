"""Is an image like those that the model learned from?

There are two cues: how much of it lies in the directions in which the training images differ, and
how near it comes to the training captions. Nearness to the images themselves misses too much, as
an encoder puts what it knows little about near the middle of everything.
"""

import torch
from torch import Tensor

from fairseq_fsic.models.batches import Images
from fairseq_fsic.retrieval.memory import Measured
from fairseq_fsic.retrieval.pooled import groups_of
from fairseq_fsic.retrieval.space import unit

LEAST_IMAGES, MOST_IMAGES, MOST_CAPTIONS = 30, 4000, 4000
MOST_AXES, FOLDS = 256, 5
NEAREST, NEAREST_TOPICS = 8, 2
FALSE_ALARMS = 0.02


class Familiarity(Measured):
    """An image is unfamiliar if its cues are weaker than those of nearly all training images."""

    mean: Tensor  # [D]
    axes: Tensor  # [D, r]
    topics: Tensor  # [G, D] means of similar captions' embeddings; none without those
    captions: Tensor  # [N, D] single captions' embeddings, which models of format 2 have instead
    weights: Tensor  # of the cues
    least: Tensor
    BUFFERS = ("mean", "axes", "topics", "captions", "weights", "least")

    def fit(self, images: Images, text: Tensor | None = None) -> None:
        if len(images.features) < LEAST_IMAGES:
            return
        vectors = unit(images.select(_at_most(MOST_IMAGES, images.features)).pooled())
        if text is not None:
            text = unit(text[_at_most(MOST_CAPTIONS, text)])
            distinct = unit(text - text.mean(0)).unique(dim=0)
            self.topics = groups_of(distinct, torch.arange(len(distinct)))[0].half()
        # Each image is judged as a new one will be: by axes that were found without it.
        fold, held_out = torch.arange(len(vectors)) % FOLDS, []
        for number in range(FOLDS):
            self._find_axes(vectors[fold != number])
            held_out.append(self._cues(vectors[fold == number]))
        cues = torch.cat(held_out)
        self.weights = 1 / cues.std(0).clamp_min(1e-3)
        self.least = (cues @ self.weights).quantile(FALSE_ALARMS)

    @property
    def can_tell(self) -> bool:
        return len(self.mean) > 0

    def unfamiliar(self, images: Images) -> list[bool | None]:
        """None where too few images were seen to tell, or the features were not asked for."""
        if not (self.can_tell and images.features.size(2)):
            return [None] * len(images.features)
        vectors = unit(images.pooled())
        return (self._cues(vectors) @ self.weights < self.least).tolist()

    def _find_axes(self, vectors: Tensor) -> None:
        count = max(1, min(MOST_AXES, *(size // 3 for size in vectors.shape)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.mean, self.axes = (
                vectors.mean(0),
                torch.pca_lowrank(vectors, count)[2].contiguous(),
            )

    def _cues(self, vectors: Tensor) -> Tensor:
        cues = [(unit(vectors - self.mean) @ self.axes).norm(dim=1)]
        for texts, count in ((self.topics, NEAREST_TOPICS), (self.captions, NEAREST)):
            if len(texts):
                cosines = vectors @ texts.to(vectors.dtype).T
                cues.append(cosines.topk(min(count, len(texts))).values.mean(1))
        return torch.stack(cues, 1)


def _at_most(count: int, rows: Tensor) -> slice:
    return slice(None, None, -(-len(rows) // count))
