"""The one place where settings are checked against each other and against the data.

Each setting's own range stands beside its declaration.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import SCORERS
from fairseq_fsic.common.settings import flag, listed, read_settings
from fairseq_fsic.criterions.extra_terms import ObjectiveSettings
from fairseq_fsic.criterions.pseudo_features import KINDS
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.models.caption_model import ModelSettings
from fairseq_fsic.models.incremental import FairseqDecoder
from fairseq_fsic.models.registry import ARCHITECTURES, PRETRAINED, DecoderSettings
from fairseq_fsic.retrieval.fitted import NO_TEXT

GROUPS: tuple[Any, ...] = (SampleSettings, DecoderSettings, ModelSettings, ObjectiveSettings)
_INNER = "inner_lr inner_optimizer inner_loss inner_dropout cuda_graphs"
_PSEUDO_FEATURES = (
    f"pseudo_features pseudo_sigma pseudo_space borrow_neighbours inner_steps inner_scale {_INNER}"
)
_DISTILLATION = "pseudo_beam confidence distillation distill_after_updates distill_batch_size"
_DISTILLATION += " distill_alone"


class RunSettings(SimpleNamespace):
    """All the settings of a run, and what follows from them on some data."""

    def __init__(self, given: Mapping[str, Any], data: PreparedData) -> None:
        super().__init__(**{"arch": None, "_name": None, **given})
        for group in GROUPS:
            vars(self).update(asdict(read_settings(group, given)))
        self.has_text, self.has_pairs = data.has_text, data.counts["paired_images"] > 0
        self.has_images = min(data.counts["unpaired_images"], self.unpaired_image_batch_size) > 0
        self.has_captions = (
            min(data.counts["unpaired_captions"], self.unpaired_caption_batch_size) > 0
        )
        self.embeds_text = data.embeds_text
        self.is_pretrained = (self.arch or self._name) == PRETRAINED
        self.distils = self.has_images and self.lambda_images > 0
        self.retrieves = self.has_images and self.lambda_retrieved > 0
        self.critical = self.distils and self.distillation == "self-critical"
        self.inverts = self.has_captions and self.lambda_captions > 0
        self.scorer_names = listed(self.scorers)
        self.sources = set(self.pseudo_features.split(",")) if self.inverts else set()


def refuse_conflicts(run: RunSettings) -> None:
    for wrong, message in _conflicts(run):
        if wrong:
            raise InputError(message)


def idle_settings(run: RunSettings) -> dict[str, str]:
    """The settings that have no effect in this run, each with the reason."""
    rules = [(names, why) for idle, why, names in _idle(run) if idle]
    return {name: why for names, why in reversed(rules) for name in names.split()}


def _conflicts(run: RunSettings) -> Iterator[tuple[object, str]]:
    yield (
        run.scorer_names and run.rerank == "none",
        "--scorers needs reranking: add --rerank candidates",
    )
    for name, scorer in SCORERS.items():
        usual = vars(scorer.settings())
        changed = [flag(key) for key, value in usual.items() if getattr(run, key, value) != value]
        yield (
            changed and name not in run.scorer_names,
            f"{''.join(changed[:1])} needs --scorers {name}",
        )
    yield (
        not set(run.pseudo_features.split(",")) <= set(KINDS),
        f"--pseudo-features is {run.pseudo_features!r}, but must list {', '.join(KINDS)}",
    )
    yield (
        run.pseudo_space == "projected" and run.sources - {"noise"},
        "--pseudo-space projected needs --pseudo-features noise",
    )
    yield (
        run.inner_scale == "fitted" and (run.is_pretrained or run.pseudo_space == "projected"),
        "--inner-scale fitted needs a small decoder and --pseudo-space backbone",
    )
    yield run.sources & {"text", "adapted"} and not run.has_text, NO_TEXT
    yield (
        not (run.has_pairs or run.labels or (run.has_images and run.has_captions)),
        "without pairs, training needs both unpaired images and unpaired captions",
    )
    yield (
        run.rerank_check and run.rerank != "none" and not run.embeds_text,
        "--rerank-check needs data from an image-text --encoder",
    )
    yield (
        run.is_pretrained and (run.sources - {"noise", "borrowed"} or run.feature_space != "raw"),
        f"{PRETRAINED} reads its own vision tokens, so it takes only --feature-space raw and "
        "--pseudo-features borrowed or noise. Start from --recipe pretrained",
    )
    decoder: Any = getattr(ARCHITECTURES.get(run.arch or run._name), "decoder", object)
    yield (
        run.cuda_graphs == "on" and (run.is_pretrained or issubclass(decoder, FairseqDecoder)),
        "pretrained models and fairseq's decoders wait for the GPU as they run, so they cannot "
        "have --cuda-graphs on",
    )
    if run.distils:
        yield (
            run.critical and run.confidence != "sum",
            "--distillation self-critical has its own weights: drop --confidence",
        )
        yield (
            run.distillation == "mutual" and run.ensemble_size < 2,
            "--distillation mutual needs an --ensemble-size of 2 or more",
        )


def _idle(run: RunSettings) -> Iterator[tuple[bool, str, str]]:
    yield (
        not run.has_images,
        "there are no unpaired images to learn from",
        "unpaired_image_batch_size max_unpaired_images memory_images lambda_images "
        "lambda_retrieved "
        f"retrieved_neighbours {_DISTILLATION}",
    )
    yield (
        not run.has_captions,
        "there are no unpaired captions to learn from",
        "unpaired_caption_batch_size memory_captions lambda_captions caption_warmup_updates "
        f"pseudo_regions {_PSEUDO_FEATURES}",
    )
    yield not run.has_pairs, "there are no pairs", "lambda_pairs"
    yield not run.labels, "there are no --labels", "lambda_labelled labelled_batch_size"
    yield not run.distils, "--lambda-images is 0", _DISTILLATION
    yield not run.retrieves, "--lambda-retrieved is 0", "retrieved_neighbours"
    yield not run.inverts, "--lambda-captions is 0", _PSEUDO_FEATURES
    yield not run.inner_steps, "--inner-steps is 0", _INNER
    yield "noise" not in run.sources, "--pseudo-features has no noise", "pseudo_sigma"
    yield (
        not run.inner_steps and "noise" not in run.sources,
        "there is neither an inner loop nor noise",
        "inner_scale",
    )
    yield "borrowed" not in run.sources, "--pseudo-features borrows nothing", "borrow_neighbours"
    yield run.feature_space == "raw", "--feature-space is raw", "signal feature_scale"
    yield (
        run.rerank != "retrieved" and not run.critical,
        "neither reranking nor distillation retrieves captions",
        "rerank_neighbours",
    )
    yield run.rerank != "retrieved", "--rerank is not retrieved", "rerank_consensus"
    yield (
        run.rerank == "none",
        "--rerank is none",
        "decode_search decode_temperature second_decoder rerank_check "
        "rerank_likelihood rerank_overlap rerank_agreement",
    )
    yield run.decode_search == "beam", "--decode-search is beam", "decode_temperature"
    yield (
        run.is_pretrained,
        "a pretrained decoder has its own sizes, and no dropout",
        "width dropout",
    )
    yield run.ensemble_size == 1, "--ensemble-size is 1", "ensemble_mean deal"
    yield not run.lambda_ramp_updates, "--lambda-ramp-updates is 0", "lambda_ramp_steps"
