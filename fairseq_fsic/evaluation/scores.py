"""Scores from pycocoevalcap, times 100 as papers print them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.evaluation import java, spice
from fairseq_fsic.settings import Scoring
from fairseq_fsic.text import words

log = logging.getLogger(__name__)
Corpus = dict[int, list[str]]  # tokenised captions by image, as pycocoevalcap takes them


def tokenised(captions: Sequence[Sequence[str]]) -> Corpus:
    return {i: [" ".join(words.words(text)) for text in texts] for i, texts in enumerate(captions)}


def cider_by_image(captions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Corpus CIDEr is the mean of these."""
    return _cider(tokenised([[caption] for caption in captions]), tokenised(references))


def word_f1_by_image(captions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """The F1 of the content words, on average over an image's references."""
    bags = zip(map(words.content_words, captions), references, strict=True)
    each = (
        [words.word_f1(bag, words.content_words(text)) for text in texts] for bag, texts in bags
    )
    return 100 * np.array([sum(own) / (len(own) or 1) for own in each])


def overlap_scores(ours: Corpus, theirs: Corpus) -> dict[str, float]:
    bleu, _ = Bleu(4).compute_score(theirs, ours, verbose=0)
    scores = {f"Bleu_{n}": 100 * value for n, value in enumerate(bleu, 1)}
    return scores | {"ROUGE_L": 100 * float(Rouge().compute_score(theirs, ours)[0])}


def check_early(scoring: Scoring) -> None:
    """What would stop the scoring should not wait for the captions."""
    _tokenise(["a"], [["a"]], scoring)
    if scoring.word_vectors and not Path(scoring.word_vectors).is_file():
        raise InputError(f"{scoring.word_vectors}: there is no such file of word vectors")


def score(
    captions: Sequence[str],
    references: Sequence[Sequence[str]],
    scoring: Scoring | None = None,
    explain: bool = True,
) -> dict[str, Any]:
    """Score one caption for each image. A score that failed is absent, and its cause is logged."""
    scoring = scoring or Scoring()
    ours, theirs, tokenizer = _tokenise(captions, references, scoring)
    scores: dict[str, Any] = overlap_scores(ours, theirs)
    if len(captions) > 1:
        scores["CIDEr"] = float(_cider(ours, theirs).mean())
    elif explain:
        log.warning("No CIDEr: it weighs words by their rarity among images, so it needs several.")
    scores["Word_F1"] = float(word_f1_by_image(captions, references).mean())
    for name, wanted in (("METEOR", scoring.meteor), ("SPICE", scoring.spice)):
        try:
            if wanted:
                more = [list(map(str, spice.libraries()))] if name == "SPICE" else []
                scores |= java.run(name, [ours, theirs, *more], scoring.java_timeout)
        except java.JavaError as error:
            log.warning("No %s: %s", name, error)
    if scoring.word_vectors:
        from fairseq_fsic.evaluation.wmd import word_movers_similarity

        scores["WMD"] = word_movers_similarity(ours, theirs, Path(scoring.word_vectors))
    return scores | {"tokenizer": tokenizer}


def _tokenise(
    captions: Sequence[str], references: Sequence[Sequence[str]], scoring: Scoring
) -> tuple[Corpus, Corpus, str]:
    alone = [[caption] for caption in captions]
    if scoring.tokenizer == "ptb":
        # Cleaning removes the line breaks that would shift captions to other images.
        both = [[words.clean(text) for text in texts] for texts in (*alone, *references)]
        try:
            both = java.run("PTB", both, scoring.java_timeout)
            return dict(enumerate(both[: len(alone)])), dict(enumerate(both[len(alone) :])), "ptb"
        except java.JavaError as error:
            raise InputError(f"The tokeniser ptb cannot run: {error}") from error
    return tokenised(alone), tokenised(references), words.NAME


def _cider(ours: Corpus, theirs: Corpus) -> np.ndarray:
    if not any(text for texts in theirs.values() for text in texts):
        return np.zeros(len(ours))  # nothing can match, and pycocoevalcap would fail
    return 100 * Cider().compute_score(theirs, ours)[1]
