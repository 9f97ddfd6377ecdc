"""Scores from pycocoevalcap, times 100 as papers print them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from fairseq_fsic.common import words
from fairseq_fsic.common.settings import JAVA_TIMEOUT
from fairseq_fsic.metrics import java

log = logging.getLogger(__name__)
Corpus = dict[int, list[str]]  # tokenised captions by image, as pycocoevalcap takes them


@dataclass(frozen=True)
class ScoreOptions:
    tokenizer: str = "words"
    meteor: bool = False
    spice: bool = False
    word_vectors: Path | None = None
    java_timeout: float = JAVA_TIMEOUT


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


def score(
    captions: Sequence[str],
    references: Sequence[Sequence[str]],
    options: ScoreOptions | None = None,
) -> dict[str, Any]:
    """Score one caption for each image. A score that failed is absent, and its cause is logged."""
    options = options or ScoreOptions()
    ours, theirs, tokenizer = _tokenise(captions, references, options)
    bleu, _ = Bleu(4).compute_score(theirs, ours, verbose=0)
    scores: dict[str, Any] = {f"Bleu_{n}": 100 * value for n, value in enumerate(bleu, 1)}
    scores["ROUGE_L"] = 100 * float(Rouge().compute_score(theirs, ours)[0])
    if len(captions) > 1:
        scores["CIDEr"] = float(_cider(ours, theirs).mean())
    else:
        log.warning("No CIDEr: it weighs words by their rarity among images, so it needs several.")
    scores["Word_F1"] = float(word_f1_by_image(captions, references).mean())
    for name, wanted in (("METEOR", options.meteor), ("SPICE", options.spice)):
        try:
            scores |= java.run(name, [ours, theirs], options.java_timeout) if wanted else {}
        except java.JavaError as error:
            log.warning("No %s: %s", name, error)
    if options.word_vectors:
        from fairseq_fsic.metrics.wmd import word_movers_similarity

        scores["WMD"] = word_movers_similarity(ours, theirs, options.word_vectors)
    return scores | {"tokenizer": tokenizer}


def _tokenise(
    captions: Sequence[str], references: Sequence[Sequence[str]], options: ScoreOptions
) -> tuple[Corpus, Corpus, str]:
    alone = [[caption] for caption in captions]
    if options.tokenizer == "ptb":
        # Cleaning removes the line breaks that would shift captions to other images.
        both = [[words.clean(text) for text in texts] for texts in (*alone, *references)]
        try:
            both = java.run("PTB", both, options.java_timeout)
            return dict(enumerate(both[: len(alone)])), dict(enumerate(both[len(alone) :])), "ptb"
        except java.JavaError as error:
            log.warning("No PTB tokenisation, so the scores use %s: %s", words.NAME, error)
    return tokenised(alone), tokenised(references), words.NAME


def _cider(ours: Corpus, theirs: Corpus) -> np.ndarray:
    if not any(text for texts in theirs.values() for text in texts):
        return np.zeros(len(ours))  # nothing can match, and pycocoevalcap would fail
    return 100 * Cider().compute_score(theirs, ours)[1]
