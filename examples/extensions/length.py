"""A scorer: reranking prefers captions of a given length."""

from dataclasses import dataclass
from typing import Any

from fairseq_fsic import register_scorer, setting


@dataclass
class LengthSettings:
    wanted_words: int = setting(8, "the length that reranking prefers", least=1)
    length_cost: float = setting(0.1, "what each word too many or too few costs", least=0)


@register_scorer("length", LengthSettings)
def by_length(settings: LengthSettings, images: Any, candidates: Any) -> list[list[float]]:
    return [
        [-settings.length_cost * abs(len(one.text.split()) - settings.wanted_words) for one in own]
        for own in candidates
    ]
