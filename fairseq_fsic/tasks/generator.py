"""Our search behind the interface that `fairseq-generate` calls."""

import math
from dataclasses import replace
from typing import Any

import torch
from omegaconf import DictConfig

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.members import check_search
from fairseq_fsic.core.search import Search
from fairseq_fsic.core.symbols import EOS, PAD
from fairseq_fsic.data.batching import as_images
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import flag
from fairseq_fsic.tasks.config import TaskSettings

_UNSUPPORTED = (
    *("prefix_size", "constraints", "score_reference", "match_source_len", "lm_path"),
    *("diverse_beam_groups", "diversity_rate", "print_alignment", "replace_unk", "max_len_a"),
)


def search_from_flags(default: Search, cfg: DictConfig) -> Search:
    for name in _UNSUPPORTED:
        if cfg[name] and cfg[name] != -1:
            raise InputError(f"the task few_shot_caption does not support {flag(name)}")
    lenpen = default.lenpen if math.isnan(cfg.lenpen) else cfg.lenpen
    check_search(cfg.beam, lenpen)
    if not 0 < cfg.temperature < math.inf or not math.isfinite(cfg.sampling_topp):
        raise InputError("--temperature must be above 0, and it and --sampling-topp finite")
    cfg.beam = cfg.beam or max(default.beam, cfg.nbest)  # fairseq prints it at the end
    options = replace(
        default,
        beam=cfg.beam,
        max_len=cfg.max_len_b or default.max_len,
        min_len=cfg.min_len,
        lenpen=0 if cfg.unnormalized else lenpen,
        no_repeat_ngram=cfg.no_repeat_ngram_size,
    )
    if default.sampling and not cfg.sampling:  # the model's own seeded candidates
        return options
    return replace(
        options,
        temperature=cfg.temperature,
        sampling=cfg.sampling,
        top_k=cfg.sampling_topk,
        top_p=cfg.sampling_topp,
        seed=None,
    )


class Generator:
    eos = EOS

    def __init__(self, models: list[CaptionModel], options: Search, settings: TaskSettings) -> None:
        self.model, self.options, self.rerank = models[0], options, not settings.no_rerank
        if not all(self.model.space.same_as(other.space) for other in models[1:]):
            raise InputError("the checkpoints in --path were trained on different feature spaces")
        students = settings.decode_with == "students"
        self.members = [m for model in models for m in model.members(settings.members, students)]

    def generate(self, models: Any, sample: dict[str, Any], **unused: Any) -> list[list[Any]]:
        inputs = sample["net_input"]
        images = Images(inputs["src_tokens"]) if "src_tokens" in inputs else as_images(inputs)
        half = next(self.members[0].parameters()).dtype == torch.float16  # students under --fp16
        with torch.autocast(images.features.device.type, torch.float16, enabled=half):
            found = self.model.caption(images, self.options, self.members, self.rerank)
        return [
            [
                {
                    "tokens": tokens[tokens != PAD],
                    "positional_scores": log_probs[tokens != PAD],
                    "score": float(score),
                    "alignment": None,
                }
                for tokens, log_probs, score in zip(*image, strict=True)
                if score > -math.inf
            ]
            for image in zip(*(part.cpu() for part in found), strict=True)
        ]
