"""Rules that the search keeps as it goes, so that few captions need another try."""

import math
from dataclasses import dataclass

from torch import Tensor

from fairseq_fsic.models.search import LogitsProcessor, as_tensor
from fairseq_fsic.text.symbols import UNK
from fairseq_fsic.text.vocabulary import Vocabulary
from fairseq_fsic.text.words import words


@dataclass(frozen=True)
class StartsWith:
    tokens: tuple[int, ...]
    joining: tuple[int, ...]  # tokens that would go on with its last word

    def __call__(self, log_probs: Tensor, so_far: Tensor) -> None:
        step = so_far.size(1)
        if step < len(self.tokens):
            forced = log_probs[:, self.tokens[step]].clamp_min(-100)
            log_probs.fill_(-math.inf)[:, self.tokens[step]] = forced
        elif step == len(self.tokens) and self.joining:
            log_probs.index_fill_(1, as_tensor(self.joining, log_probs.device), -math.inf)


@dataclass(frozen=True)
class Avoids:
    sequences: tuple[tuple[int, ...], ...]

    def __call__(self, log_probs: Tensor, so_far: Tensor) -> None:
        step = so_far.size(1)
        for *start, last in (one for one in self.sequences if len(one) <= step + 1):
            follows = so_far[:, step - len(start) :].eq(as_tensor(tuple(start), so_far.device))
            log_probs[:, last].masked_fill_(follows.all(1), -math.inf)


def processors_for(
    opening: str, avoid: tuple[str, ...], vocabulary: Vocabulary
) -> tuple[LogitsProcessor, ...]:
    found: list[LogitsProcessor] = []
    spellings = {case(word) for word in avoid for case in (str, str.lower, str.capitalize)}
    sequences = set()
    for word in spellings:
        before, inside, first = vocabulary.encode_all(["a", f"a {word}", word])
        sequences |= {tuple(inside[len(before) :]), tuple(first)}
    if known := sorted(ids for ids in sequences if ids and UNK not in ids):
        found.append(Avoids(tuple(known)))
    if opening and UNK not in (tokens := vocabulary.encode(opening)):
        ends_in_word = len(words(f"{opening[-1]}a")[0]) > 1
        found.append(StartsWith(tuple(tokens), vocabulary.joining if ends_in_word else ()))
    return tuple(found)
