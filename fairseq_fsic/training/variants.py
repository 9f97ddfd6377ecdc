"""The paper's comparisons and ablations, each as the flags that it changes."""

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.training.recipes import Flags

_NO_IMAGES: Flags = {"unpaired-image-batch-size": 0}
_NO_CAPTIONS: Flags = {"unpaired-caption-batch-size": 0}

USUAL_VARIANTS = ("pairs", "all")
VARIANTS: dict[str, Flags] = {
    "all": {},
    "pairs": _NO_IMAGES | _NO_CAPTIONS | {"rerank": "none"},
    "pairs+images": _NO_CAPTIONS,
    "pairs+captions": _NO_IMAGES,
    "mean-teacher": {"ensemble-size": 1},
    "no-cr": {"confidence": "uniform"},
    "no-distillation": {"lambda-images": 0},
    "no-inner-loop": {"inner-steps": 0},
    "pseudo-label": {"confidence": "best", "distillation": "hard"},
    "mutual-learning": {"distillation": "mutual"},
}


def variant_flags(name: str) -> Flags:
    """Parts joined by "/", each a variant or FLAG=VALUE, as in "mean-teacher/pairs"."""
    flags: Flags = {}
    for part in name.split("/"):
        flag, equals, value = part.partition("=")
        if not equals and part not in VARIANTS:
            raise InputError(
                f"there is no variant {part!r}. Use FLAG=VALUE or {', '.join(VARIANTS)}"
            )
        flags |= {flag: value} if equals else VARIANTS[part]
    return flags
