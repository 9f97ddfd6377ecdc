"""A proposer: the training captions nearest to the image."""

from dataclasses import dataclass

from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidate, Candidates
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.retrieval.space import FeatureSpace


@dataclass(frozen=True)
class LookedUp:
    memory: CaptionMemory
    space: FeatureSpace
    vocabulary: Vocabulary
    count: int

    def __call__(self, images: Images) -> Candidates:
        found = self.memory.look_up(self.space.directions(images), self.count).tolist()
        return [[Candidate(self.vocabulary.decode(ids)) for ids in image] for image in found]
