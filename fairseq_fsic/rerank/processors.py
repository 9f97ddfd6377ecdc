"""Rules that the search keeps as it goes, so that few captions need another try."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from fairseq_fsic.models.search import LogitsProcessor, Search, as_tensor
from fairseq_fsic.text.symbols import UNK
from fairseq_fsic.text.vocabulary import Vocabulary
from fairseq_fsic.text.words import words


@dataclass(frozen=True)
class EndsWord:
    """An opening's last word is whole."""

    opening: tuple[int, ...]
    joining: tuple[int, ...]  # tokens that would go on with that word

    def __call__(self, log_probs: Tensor, so_far: Tensor) -> None:
        if so_far.size(1) == len(self.opening):
            follows = so_far.eq(as_tensor(self.opening, so_far.device)).all(1, keepdim=True)
            joining = as_tensor(self.joining, so_far.device)
            log_probs[:, joining] = log_probs[:, joining].masked_fill(follows, -math.inf)


@dataclass(frozen=True)
class Avoids:
    sequences: tuple[tuple[int, ...], ...]

    def __call__(self, log_probs: Tensor, so_far: Tensor) -> None:
        step = so_far.size(1)
        for *start, last in (one for one in self.sequences if len(one) <= step + 1):
            follows = so_far[:, step - len(start) :].eq(as_tensor(tuple(start), so_far.device))
            log_probs[:, last].masked_fill_(follows.all(1), -math.inf)


def constrained(
    options: Search, openings: Sequence[str], avoid: tuple[str, ...], vocabulary: Vocabulary
) -> Search:
    """With an opening for each image. One that the vocabulary cannot spell is left out."""
    processors: list[LogitsProcessor] = []
    spellings = {case(word) for word in avoid for case in (str, str.lower, str.capitalize)}
    sequences = set()
    for word in spellings:
        before, inside, first = vocabulary.encode_all(["a", f"a {word}", word])
        sequences |= {tuple(inside[len(before) :]), tuple(first)}
    if known := sorted(ids for ids in sequences if ids and UNK not in ids):
        processors.append(Avoids(tuple(known)))
    spelled = {}
    for opening in dict.fromkeys(openings):
        if opening and UNK not in (tokens := vocabulary.encode(opening)):
            spelled[opening] = tuple(tokens)
            ends_in_word = len(words(f"{opening[-1]}a")[0]) > 1
            if ends_in_word and vocabulary.joining:
                processors.append(EndsWord(tuple(tokens), vocabulary.joining))
    each = tuple(spelled.get(opening, ()) for opening in openings)
    return replace(options, processors=tuple(processors), openings=each)
