"""A proposer: the best captions of another, finished model."""

from dataclasses import dataclass, replace

from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidates, Ranker

COUNT = 32
VOTE = 0.15  # a beam's captions are near copies, and would elect one another


@dataclass(frozen=True)
class SecondOpinion:
    ranker: Ranker

    def __call__(self, images: Images) -> Candidates:
        found = self.ranker(images._replace(requests=None))
        return [[replace(one, vote=VOTE) for one in image[:COUNT]] for image in found]
