"""Our search behind the interface that `fairseq-generate` calls."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from omegaconf import DictConfig

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.batching import as_images
from fairseq_fsic.models.batches import Images, join_images
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.ensemble import check_search
from fairseq_fsic.models.search import Search
from fairseq_fsic.rerank.ranker import Candidate
from fairseq_fsic.rerank.writer import Writer
from fairseq_fsic.tasks.config import TaskSettings
from fairseq_fsic.tasks.datasets import ImageNames
from fairseq_fsic.tasks.scoring import Results
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.symbols import EOS


def search_from_flags(default: Search, cfg: DictConfig) -> Search:
    if not cfg.sampling and max(cfg.sampling_topk, cfg.sampling_topp) > 0:
        raise InputError("--sampling-topk and --sampling-topp need --sampling")
    lenpen = default.lenpen if math.isnan(cfg.lenpen) else cfg.lenpen
    check_search(cfg.beam, lenpen)
    if not 0 < cfg.temperature < math.inf or not math.isfinite(cfg.sampling_topp):
        raise InputError("--temperature must be above 0, and it and --sampling-topp finite")
    cfg.beam = cfg.beam or max(default.beam, cfg.nbest)  # fairseq-generate prints it at the end
    options = replace(
        default,
        beam=cfg.beam,
        max_len=cfg.max_len_b or default.max_len,
        min_len=cfg.min_len,
        lenpen=0 if cfg.unnormalized else lenpen,
        no_repeat_ngram=cfg.no_repeat_ngram_size,
    )
    if default.sampling and not cfg.sampling:  # the model's own seeded candidates
        return options if cfg.temperature == 1 else replace(options, temperature=cfg.temperature)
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
    results: Results | None = None  # of `fairseq-generate`

    def __init__(
        self,
        models: list[CaptionModel],
        options: Search,
        settings: TaskSettings,
        typed: Sequence[Images] = (),
    ) -> None:
        self.typed = typed
        self.model = models[0]
        if not all(self.model.space.same_as(other.space) for other in models[1:]):
            raise InputError("the checkpoints in --path were trained on different feature spaces")
        chosen, students = settings.members, settings.decode_with == "students"
        self.members = [member for model in models for member in model.members(chosen, students)]
        self.field, form = next(iter(self.model.forms.items()))  # fairseq has room for one
        rules = {self.field: Rules(form)}
        self.writer = Writer(self.model, options, self.members, not settings.no_rerank, rules)

    def generate(self, models: Any, sample: dict[str, Any], **unused: Any) -> list[list[Any]]:
        found = self.candidates(sample)
        if self.results and not sample.get("dummy"):
            self.results.add(sample["id"].tolist(), [image[0].text for image in found])
        return [list(map(self._hypothesis, image)) for image in found]

    def candidates(self, sample: dict[str, Any]) -> list[list[Candidate]]:
        images = self._images(sample["net_input"])
        half = next(self.members[0].parameters()).dtype == torch.float16  # students under --fp16
        with torch.autocast(images.features.device.type, torch.float16, enabled=half):
            return [ranked[self.field] or [Candidate("")] for ranked in self.writer(images)]

    def _hypothesis(self, one: Candidate) -> dict[str, Any]:
        return {
            "tokens": torch.tensor([*self.model.vocabulary.encode(one.text), EOS]),
            "positional_scores": torch.tensor(one.log_probs),
            "score": one.score,
            "alignment": None,
        }

    def _images(self, inputs: dict[str, Any]) -> Images:
        if "features" in inputs:
            return as_images(inputs)
        # `fairseq-interactive` passes on only these, which hold the numbers of the typed images.
        typed = [self.typed[ImageNames.position(tokens)] for tokens in inputs["src_tokens"]]
        return join_images(typed).to(self.model.device)
