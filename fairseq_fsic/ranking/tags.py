"""A proposer: another's lists of tags, and lists of the tags that most of those have."""

from collections import Counter
from dataclasses import dataclass

from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidate, Candidates, Proposer
from fairseq_fsic.values.form import split_tags


@dataclass(frozen=True)
class CommonTags:
    propose: Proposer
    separator: str

    def __call__(self, images: Images) -> Candidates:
        return [[*found, *self._commonest(found)] for found in self.propose(images)]

    def _commonest(self, found: list[Candidate]) -> list[Candidate]:
        counts = Counter(tag for one in found for tag in dict.fromkeys(split_tags(one.text)))
        tags = [tag for tag, count in counts.most_common() if count > 1]
        lists = (self.separator.join(tags[: size + 1]) for size in range(len(tags)))
        return [Candidate(text, found[0].log_probs, found[0].score, vote=0) for text in lists]
