"""What `fairseq-generate` ends with: scores against all references, and COCO's results file."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from fairseq import scoring
from fairseq.dataclass import FairseqDataclass

from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import Split
from fairseq_fsic.evaluation import scores
from fairseq_fsic.readers.results import as_results
from fairseq_fsic.settings import Scoring
from fairseq_fsic.tasks.config import TaskSettings
from fairseq_fsic.text.fields import texts_of

log = logging.getLogger(__name__)

# The values of --scoring, each with the score that it puts first.
SCORINGS = {
    "bleu": "Bleu_4",
    "cider": "CIDEr",
    "rouge": "ROUGE_L",
    "word_f1": "Word_F1",
    "meteor": "METEOR",
    "spice": "SPICE",
    "wmd": "WMD",
    "all": "CIDEr",
}


class Job(NamedTuple):
    """What one process of `fairseq-generate` captions."""

    split: Split
    images: int  # how many of them
    field: str
    learned: frozenset[str]  # digests of images that cannot score the model
    file: Path | None


class Results:
    def __init__(self, job: Job, settings: TaskSettings) -> None:
        self.job, self.settings = job, settings
        self.captions: dict[int, str] = {}  # by position in the split

    def add(self, positions: list[int], captions: list[str]) -> None:
        self.captions.update(zip(positions, captions, strict=True))
        if self.job.file and len(self.captions) == self.job.images:
            entries = [self.job.split.entries[i] for i in self.captions]
            write_json(self.job.file, as_results(entries, list(self.captions.values())))

    def with_references(self) -> tuple[list[str], list[list[str]]]:
        split, field = self.job.split, self.job.field
        unseen = set(split.without(self.job.learned).rows)
        kept = [i for i in self.captions if split.rows[i] in unseen]
        if left_out := len(self.captions) - len(kept):
            log.warning("%d images are not scored, as the model has learned them.", left_out)
        references = {i: own for i in kept if (own := texts_of(field, split.entries[i].captions))}
        if not references:
            raise InputError("no image is left to score the model on")
        return [self.captions[i] for i in references], list(references.values())


class CaptionScorer:
    def __init__(self, choice: str, results: Results | None = None) -> None:
        if results is None:
            raise InputError("this --scoring is for --task few_shot_caption")
        self.first, self.results, settings = SCORINGS[choice], results, results.settings
        if choice == "wmd" and not settings.word_vectors:
            raise InputError("--scoring wmd needs --word-vectors")
        self.scoring = Scoring(
            tokenizer=settings.score_tokenizer,
            meteor=choice in ("meteor", "all"),
            spice=choice in ("spice", "all"),
            word_vectors=settings.word_vectors or None,
            java_timeout=settings.java_timeout,
        )
        scores.check_early(self.scoring)
        self._scores: dict[str, Any] = {}

    def add_string(self, reference: str, caption: str) -> None:
        """fairseq gives one reference and no image, so the generator reports to `Results`."""

    def score(self) -> float:
        self._scores = self._scores or scores.score(*self.results.with_references(), self.scoring)
        if self.first not in self._scores:
            raise InputError(f"{self.first} could not be computed: the log says why")
        return self._scores[self.first]

    def result_string(self) -> str:
        numbers = {self.first: self.score()} | self._scores
        tokenizer = numbers.pop("tokenizer")
        listed = ", ".join(f"{name} = {value:.2f}" for name, value in numbers.items())
        return f"{listed} (tokenizer: {tokenizer})"


_build_scorer = scoring.build_scorer


def build_scorer(choice: Any, dictionary: Any) -> Any:
    """fairseq's own `bleu` and `meteor` stay as they are for other tasks."""
    if (results := getattr(dictionary, "results", None)) is None:
        return _build_scorer(choice, dictionary)
    return CaptionScorer(getattr(choice, "_name", choice), results)


for _name in sorted(SCORINGS.keys() - scoring.SCORER_REGISTRY.keys()):
    scoring.register_scorer(_name, dataclass=FairseqDataclass)(type(_name, (CaptionScorer,), {}))
scoring.build_scorer = build_scorer
