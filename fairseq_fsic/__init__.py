"""Few-shot image captioning by self-distillation, as a fairseq plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairseq_fsic import models
from fairseq_fsic.common import host
from fairseq_fsic.common.errors import InputError, TrainingError, naming_the_extra
from fairseq_fsic.common.extensions import register_labeller, register_scorer
from fairseq_fsic.common.settings import setting

if TYPE_CHECKING:
    from fairseq_fsic.api.captioning import caption
    from fairseq_fsic.api.comparison import Comparison, compare
    from fairseq_fsic.api.evaluating import evaluate, score
    from fairseq_fsic.api.exporting import Exported, export
    from fairseq_fsic.api.learning import learn
    from fairseq_fsic.api.preparing import Prepared, prepare
    from fairseq_fsic.api.reporting import report
    from fairseq_fsic.api.reviewing import review
    from fairseq_fsic.api.serving import serve
    from fairseq_fsic.api.suggesting import Suggestion, suggest
    from fairseq_fsic.api.training import train, training_command
    from fairseq_fsic.captioners.base import Caption, Captioner
    from fairseq_fsic.common.progress import Progress
    from fairseq_fsic.criterions.term import Lesson, Step, Term, TermSettings, register_term
    from fairseq_fsic.evaluation.evaluation import Evaluation
    from fairseq_fsic.evaluation.intervals import Interval
    from fairseq_fsic.models.decoder import Decoder, LayeredDecoder, State
    from fairseq_fsic.models.incremental import FairseqDecoder
    from fairseq_fsic.models.recurrent import RecurrentDecoder
    from fairseq_fsic.models.registry import DecoderSettings, register_decoder
    from fairseq_fsic.training.runs import Trained
    from fairseq_fsic.writers.tables import CaptionedImage

# Many of these import torch, which `fsic --help` should not wait for.
_HOMES = {
    "api.captioning": ("caption",),
    "api.comparison": ("Comparison", "compare"),
    "api.evaluating": ("evaluate", "score"),
    "api.exporting": ("Exported", "export"),
    "api.learning": ("learn",),
    "api.preparing": ("Prepared", "prepare"),
    "api.reporting": ("report",),
    "api.reviewing": ("review",),
    "api.serving": ("serve",),
    "api.suggesting": ("Suggestion", "suggest"),
    "api.training": ("train", "training_command"),
    "captioners.base": ("Caption", "Captioner"),
    "common.progress": ("Progress",),
    "criterions.term": ("Lesson", "Step", "Term", "TermSettings", "register_term"),
    "evaluation.evaluation": ("Evaluation",),
    "evaluation.intervals": ("Interval",),
    "models.decoder": ("Decoder", "LayeredDecoder", "State"),
    "models.incremental": ("FairseqDecoder",),
    "models.recurrent": ("RecurrentDecoder",),
    "models.registry": ("DecoderSettings", "register_decoder"),
    "training.runs": ("Trained",),
    "writers.tables": ("CaptionedImage",),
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
    "FairseqDecoder",
    "InputError",
    "Interval",
    "LayeredDecoder",
    "Lesson",
    "Prepared",
    "Progress",
    "RecurrentDecoder",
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
            with naming_the_extra(f"`{name}`"):
                return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


host.register_with_fairseq()
