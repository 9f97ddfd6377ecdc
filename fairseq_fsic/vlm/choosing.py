"""Which backend a model gets. All its decoders share the one."""

from functools import lru_cache

from fairseq_fsic.vlm import shared_prefix
from fairseq_fsic.vlm.backend import Backend
from fairseq_fsic.vlm.loading import skeleton
from fairseq_fsic.vlm.reference import Reference
from fairseq_fsic.vlm.requests import Tower
from fairseq_fsic.vlm.spec import Spec
from fairseq_fsic.vlm.vocabulary import vocabulary_of


@lru_cache(maxsize=1)
def backend_of(spec: Spec, device: str, precision: str, kind: str) -> Backend:
    fast = kind == "auto" and shared_prefix.suits(skeleton(spec.source).config)
    tower = Tower(vocabulary_of(spec), device, precision)
    return (shared_prefix.SharedPrefix if fast else Reference)(tower)
