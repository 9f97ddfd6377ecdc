"""Rules that the search keeps as it goes, so that few captions need another try."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_fsic.models.search import LogitsProcessor, as_tensor
from fairseq_fsic.text.symbols import UNK
from fairseq_fsic.text.vocabulary import Vocabulary
from fairseq_fsic.text.words import words


@dataclass(frozen=True)
class StartsWith:
    """One of these openings, of which none begins with another."""

    openings: tuple[tuple[int, ...], ...]
    joining: tuple[int, ...]  # tokens that would go on with its last word

    def __call__(self, log_probs: Tensor, so_far: Tensor) -> None:
        step = so_far.size(1)
        if step > max(map(len, self.openings)):
            return
        allowed = torch.zeros_like(log_probs, dtype=torch.bool)
        for opening in (one for one in self.openings if step <= len(one)):
            follows = so_far.eq(as_tensor(opening[:step], so_far.device)).all(1)
            if step < len(opening):
                allowed[:, opening[step]] |= follows
            elif self.joining:
                joining = as_tensor(self.joining, log_probs.device)
                log_probs[:, joining] = log_probs[:, joining].masked_fill(
                    follows[:, None], -math.inf
                )
        # What is forced must stay possible, however unlikely it is.
        forced = log_probs.clamp_min(-100).masked_fill(~allowed, -math.inf)
        log_probs.copy_(forced.where(allowed.any(1, keepdim=True), log_probs))


@dataclass(frozen=True)
class Avoids:
    sequences: tuple[tuple[int, ...], ...]

    def __call__(self, log_probs: Tensor, so_far: Tensor) -> None:
        step = so_far.size(1)
        for *start, last in (one for one in self.sequences if len(one) <= step + 1):
            follows = so_far[:, step - len(start) :].eq(as_tensor(tuple(start), so_far.device))
            log_probs[:, last].masked_fill_(follows.all(1), -math.inf)


def processors_for(
    openings: Sequence[str], avoid: tuple[str, ...], vocabulary: Vocabulary
) -> tuple[LogitsProcessor, ...]:
    found: list[LogitsProcessor] = []
    spellings = {case(word) for word in avoid for case in (str, str.lower, str.capitalize)}
    sequences = set()
    for word in spellings:
        before, inside, first = vocabulary.encode_all(["a", f"a {word}", word])
        sequences |= {tuple(inside[len(before) :]), tuple(first)}
    if known := sorted(ids for ids in sequences if ids and UNK not in ids):
        found.append(Avoids(tuple(known)))
    starts = tuple(map(tuple, vocabulary.encode_all(openings)))
    if all(openings) and all(UNK not in tokens for tokens in starts):
        ends_in_word = len(words(f"{openings[0][-1]}a")[0]) > 1
        found.append(StartsWith(starts, vocabulary.joining if ends_in_word else ()))
    return tuple(found)
