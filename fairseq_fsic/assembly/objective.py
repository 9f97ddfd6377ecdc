"""The terms that Eq. 1 sums, and their flags. A new term is a file, and a line in `TERM_TYPES`."""

from dataclasses import make_dataclass
from typing import Any

from fairseq_fsic.core.algorithm import WeightedSum
from fairseq_fsic.core.terms.labelled import LabelledImages
from fairseq_fsic.core.terms.pairs import Pairs
from fairseq_fsic.core.terms.term import Term, TermSettings
from fairseq_fsic.core.terms.warmup import Warmup
from fairseq_fsic.retrieval.retrieved import RetrievedCaptions
from fairseq_fsic.retrieval.rewarded import RewardedImages
from fairseq_fsic.retrieval.sources import SourcedCaptions

TERM_TYPES: tuple[type[Term], ...] = (
    Warmup,  # the paper's
    Pairs,  # the paper's
    LabelledImages,  # ours
    RewardedImages,  # the paper's `UnpairedImages`, with more options
    RetrievedCaptions,  # ours
    SourcedCaptions,  # the paper's `UnpairedCaptions`, with more options
)
TERMS = tuple(kind.name for kind in TERM_TYPES)

_OWN = dict.fromkeys(kind.Settings for kind in TERM_TYPES if kind.Settings is not TermSettings)
ObjectiveSettings: Any = make_dataclass(
    "ObjectiveSettings", [], bases=tuple(_OWN), namespace={"__module__": __name__}
)


def build_objective(settings: Any, seed: int) -> WeightedSum:
    return WeightedSum((kind(settings) for kind in TERM_TYPES), seed)
