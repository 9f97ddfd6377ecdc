"""The paper's students and teachers, with all that is fitted from the data. It captions images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.members import Members, MemberSettings
from fairseq_fsic.core.search import Hypotheses, Search, search
from fairseq_fsic.core.symbols import PAD
from fairseq_fsic.errors import InputError
from fairseq_fsic.retrieval.embedders import EMBEDDERS
from fairseq_fsic.retrieval.fitted import FittedParts, TrainingSample
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.retrieval.space import FeatureSpace
from fairseq_fsic.settings import MOST_BEAM, setting


@dataclass
class ModelSettings(MemberSettings):
    output_prior: str = setting(
        "off", "the output layer starts at the tokens' frequencies", choices=("on", "off")
    )
    feature_space: str = setting(
        "raw", "the features that the decoders see", choices=("raw", "centred")
    )
    signal: float = setting(0.0, "share of signal in centred features; 0 fits it", least=0, most=1)
    feature_scale: float = setting(1.0, "deviation of centred features in training", least=0)
    retrieve_by: str = setting(
        "predicted", "what gives captions their directions in retrieval", choices=EMBEDDERS
    )
    rerank: str = setting(
        "none",
        "reorder the search's captions by their CIDEr against these",
        choices=("none", "retrieved", "candidates"),
    )
    rerank_neighbours: int = setting(
        32,
        "captions retrieved for an image, in reranking and in the reward of distillation",
        least=1,
        most=MOST_BEAM,
    )
    plain_beam: int = setting(
        0, "beam size without reranking; 0 is --decode-beam", least=0, most=MOST_BEAM
    )


class CaptionModel(Members):
    """It alone owns what is fitted. `space` and `memory` are saved; the rest serves training."""

    settings: ModelSettings
    fitted: FittedParts

    def __init__(self, students: Sequence[Decoder], settings: ModelSettings, feature_size: int):
        super().__init__(students, settings)
        centred = settings.feature_space == "centred"
        self.space = FeatureSpace(feature_size, centred, settings.feature_scale)
        self.memory = None if settings.rerank == "none" else CaptionMemory()

    @property
    def device(self) -> torch.device:
        return self.space.mean.device

    def fit(self, fitted: FittedParts) -> None:
        """Take from the training data what is measured, not learned."""
        self.fitted = fitted
        self.space.load_state_dict(fitted.space.state_dict())
        if self.space.centred:
            self.space.signal.fill_(self.settings.signal or fitted.signal)
        if self.memory is not None:
            self.memory = fitted.memory
        if self.settings.output_prior == "on":
            self._start_at_frequencies(fitted.sample)

    def for_decoding(self, images: Images) -> Images:
        return self.space.for_decoding(images)

    def for_training(self, images: Images) -> Images:
        return self.space.for_training(images)

    def training_memory(self) -> CaptionMemory:
        """A model that does not rerank keeps no captions, but may look them up as it learns."""
        return self.fitted.memory.to(self.device) if self.memory is None else self.memory

    def reward(self, tokens: Tensor, images: Images, memory: CaptionMemory | None = None) -> Tensor:
        """For captions [B, K, T] of unpaired images: [B, K]."""
        directions, count = self.space.directions(images), self.settings.rerank_neighbours
        return (memory or self.training_memory()).cider_with_neighbours(tokens, directions, count)

    @torch.no_grad()
    def _start_at_frequencies(self, sample: TrainingSample) -> None:
        """Otherwise a deep decoder can saturate its gates in order to learn them, and stall."""
        tokens = sample.tokens[sample.tokens != PAD]
        logits = (torch.bincount(tokens, minlength=len(sample.scored_as)) + 0.5).log()
        for member in self.members() + self.members(students=True):
            bias = getattr(member.head(), "bias", None)
            if bias is None:
                raise InputError("--output-prior needs a decoder whose `head` has a bias")
            bias.copy_(logits - logits.mean())

    def default_search(self, rerank: bool = True) -> Search:
        settings, beam = self.settings, self.settings.decode_beam
        if self.memory is None or not rerank:
            beam = settings.plain_beam or beam
        return Search(beam, settings.decode_max_len, lenpen=settings.decode_lenpen)

    @torch.no_grad()
    def caption(
        self,
        images: Images,
        options: Search | None = None,
        members: Iterable[Decoder] | None = None,
        rerank: bool = True,
    ) -> Hypotheses:
        """Captions for features as the store holds them, the best first."""
        options = options or self.default_search(rerank)
        found = search(self.ensemble(members), self.for_decoding(images), options)
        if self.memory is None or not rerank or options.sampling:
            return found
        if self.settings.rerank == "candidates":
            merit = self.memory.cider_with_each_other(found.tokens)
        else:
            directions = self.space.directions(images)
            merit = self.memory.cider_with_neighbours(
                found.tokens, directions, self.settings.rerank_neighbours
            )
        merit = merit.masked_fill(found.scores.isneginf(), -1)
        return found.take(merit.argsort(dim=1, descending=True, stable=True))
