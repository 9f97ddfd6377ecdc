"""The terms that Eq. 1 sums, and their flags."""

from collections.abc import Iterable, Mapping
from dataclasses import make_dataclass
from typing import Any, TypeVar

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import TERMS
from fairseq_fsic.core.algorithm import WeightedSum
from fairseq_fsic.core.terms.labelled import LabelledImages
from fairseq_fsic.core.terms.pairs import Pairs
from fairseq_fsic.core.terms.term import STREAMS, Term, TermSettings
from fairseq_fsic.core.terms.warmup import Warmup
from fairseq_fsic.retrieval.retrieved import RetrievedCaptions
from fairseq_fsic.retrieval.rewarded import RewardedImages
from fairseq_fsic.retrieval.sources import SourcedCaptions

T = TypeVar("T", bound=type[Term])
TERM_TYPES: tuple[type[Term], ...] = (
    Warmup,  # the paper's
    Pairs,  # the paper's
    LabelledImages,  # ours
    RewardedImages,  # the paper's `UnpairedImages`, with more options
    RetrievedCaptions,  # ours
    SourcedCaptions,  # the paper's `UnpairedCaptions`, with more options
)

_OWN = dict.fromkeys(kind.Settings for kind in TERM_TYPES if kind.Settings is not TermSettings)
ObjectiveSettings: Any = make_dataclass(
    "ObjectiveSettings", [], bases=tuple(_OWN), namespace={"__module__": __name__}
)


def register_term(cls: T) -> T:
    """Add a term to the loss, with a flag for each field of its `Settings`."""
    if not (issubclass(cls, Term) and issubclass(cls.Settings, TermSettings)):
        raise InputError(f"{cls.__name__} must extend Term, and its Settings TermSettings")
    if not hasattr(cls, "name") or cls.name in (kind.name for kind in TERM_TYPES):
        raise InputError(f"{cls.__name__} needs a `name` of its own")
    if unknown := set(cls.needs) - set(STREAMS):
        raise InputError(f"{cls.__name__} needs {min(unknown)!r}: use {', '.join(STREAMS)}")
    return TERMS.add(cls.name, cls, cls.Settings)


def added_terms(values: Mapping[str, Any]) -> list[Term]:
    return [one.bound(values)() for one in TERMS.values()]


def build_objective(settings: Any, seed: int, added: Iterable[Term] = ()) -> WeightedSum:
    return WeightedSum([*(kind(settings) for kind in TERM_TYPES), *added], seed)
