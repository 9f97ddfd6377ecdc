"""Lists of tags: a proposer that is wary of new ones, and a composer of the commonest."""

from collections import Counter
from dataclasses import dataclass, replace

from fairseq_fsic.common.form import Form
from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidate, Candidates, Proposer

AGREED = 1 / 3  # of the candidates must have a tag that no example has


@dataclass(frozen=True)
class FamiliarTags:
    proposer: Proposer
    form: Form

    def __call__(self, images: Images) -> Candidates:
        return list(map(self._filtered, self.proposer(images)))

    def _filtered(self, found: list[Candidate]) -> list[Candidate]:
        counts = Counter(tag for one in found for tag in {*self.form.split(one.text)})
        kept = {*self.form.tags, *(tag for tag, n in counts.items() if n >= AGREED * len(found))}
        lists = ([tag for tag in self.form.split(one.text) if tag in kept] for one in found)
        return [
            replace(one, text=self.form.separator.join(tags))
            for one, tags in zip(found, lists, strict=True)
        ]


@dataclass(frozen=True)
class CommonTags:
    form: Form

    def __call__(self, images: Images, candidates: Candidates) -> Candidates:
        return list(map(self._commonest, candidates))

    def _commonest(self, found: list[Candidate]) -> list[Candidate]:
        counts = Counter(tag for one in found for tag in self.form.split(one.text))
        tags = [tag for tag, count in counts.most_common() if count > 1]
        lists = (self.form.separator.join(tags[: size + 1]) for size in range(len(tags)))
        return [replace(found[0], text=text, vote=0, mended=False) for text in lists]
