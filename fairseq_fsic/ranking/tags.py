"""A composer: lists of the tags that most of the candidates have."""

from collections import Counter
from dataclasses import dataclass, replace

from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidate, Candidates
from fairseq_fsic.values.form import split_tags


@dataclass(frozen=True)
class CommonTags:
    separator: str

    def __call__(self, images: Images, candidates: Candidates) -> Candidates:
        return list(map(self._commonest, candidates))

    def _commonest(self, found: list[Candidate]) -> list[Candidate]:
        counts = Counter(tag for one in found for tag in split_tags(one.text))
        tags = [tag for tag, count in counts.most_common() if count > 1]
        lists = (self.separator.join(tags[: size + 1]) for size in range(len(tags)))
        return [replace(found[0], text=text, vote=0, mended=False) for text in lists]
