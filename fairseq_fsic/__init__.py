"""Few-shot image captioning by self-distillation, as a fairseq plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairseq_fsic.common import host
from fairseq_fsic.common.errors import InputError, TrainingError
from fairseq_fsic.common.extensions import register_labeller, register_scorer
from fairseq_fsic.common.settings import setting

if TYPE_CHECKING:
    from fairseq_fsic.api.captioning import caption
    from fairseq_fsic.api.destinations import CaptionedImage
    from fairseq_fsic.api.exporting import Exported, export
    from fairseq_fsic.api.judging import Comparison, Evaluation, compare, evaluate, report, score
    from fairseq_fsic.api.learning import learn, models
    from fairseq_fsic.api.preparing import Prepared, prepare
    from fairseq_fsic.api.reviewing import review
    from fairseq_fsic.api.serving import serve
    from fairseq_fsic.api.suggesting import Suggestion, suggest
    from fairseq_fsic.api.training import Trained, train, training_command
    from fairseq_fsic.assembly.objective import register_term
    from fairseq_fsic.captioner import Caption, Captioner
    from fairseq_fsic.common.progress import Progress
    from fairseq_fsic.core.decoder import Decoder, State
    from fairseq_fsic.core.lessons import Lesson
    from fairseq_fsic.core.terms.term import Step, Term, TermSettings
    from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder
    from fairseq_fsic.metrics.intervals import Interval

# Most of these import torch, which `fsic --help` should not wait for.
_HOMES = {
    "api.captioning": ("caption",),
    "api.destinations": ("CaptionedImage",),
    "api.exporting": ("Exported", "export"),
    "api.judging": ("Comparison", "Evaluation", "compare", "evaluate", "report", "score"),
    "api.learning": ("learn", "models"),
    "api.preparing": ("Prepared", "prepare"),
    "api.suggesting": ("Suggestion", "suggest"),
    "api.training": ("Trained", "train", "training_command"),
    "captioner": ("Caption", "Captioner"),
    "core.decoder": ("Decoder", "State"),
    "core.terms.term": ("Step", "Term", "TermSettings"),
    "core.lessons": ("Lesson",),
    "assembly.objective": ("register_term",),
    "decoders.registry": ("DecoderSettings", "register_decoder"),
    "metrics.intervals": ("Interval",),
    "common.progress": ("Progress",),
    "api.serving": ("serve",),
    "api.reviewing": ("review",),
}
__all__ = [
    "Caption",
    "CaptionedImage",
    "Captioner",
    "Comparison",
    "Decoder",
    "DecoderSettings",
    "Evaluation",
    "Exported",
    "InputError",
    "Interval",
    "Lesson",
    "Prepared",
    "Progress",
    "State",
    "Step",
    "Suggestion",
    "Term",
    "TermSettings",
    "Trained",
    "TrainingError",
    "caption",
    "compare",
    "evaluate",
    "export",
    "learn",
    "models",
    "prepare",
    "register_decoder",
    "register_labeller",
    "register_scorer",
    "register_term",
    "report",
    "review",
    "score",
    "serve",
    "setting",
    "suggest",
    "train",
    "training_command",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


host.register_with_fairseq()
