"""The paper's students and teachers, with all that is fitted from the data. It captions images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.losses import CHUNK_LOGITS
from fairseq_fsic.core.members import Members, MemberSettings
from fairseq_fsic.core.search import Hypotheses, Search, search
from fairseq_fsic.core.symbols import PAD
from fairseq_fsic.errors import InputError
from fairseq_fsic.retrieval.embedders import EMBEDDERS
from fairseq_fsic.retrieval.familiarity import Familiarity
from fairseq_fsic.retrieval.fitted import FittedParts, TrainingSample
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.retrieval.space import FeatureSpace
from fairseq_fsic.settings import MOST_BEAM, setting

TOP_K = 20  # tokens that a sampled candidate chooses among
SECOND_VOTE = 0.15  # a beam's captions are near copies, and would elect one another
LOGITS_AT_ONCE = 2**24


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
    rerank_consensus: float = setting(
        0.0, "beside retrieved captions, reranking gives the other candidates this weight", least=0
    )
    decode_search: str = setting(
        "beam",
        "how candidates for reranking are found; sampling is seeded",
        choices=("beam", "sampling"),
    )
    decode_temperature: float = setting(0.7, "temperature of sampled candidates", least=0.01)
    second_decoder: str = setting(
        "", "a finished run, whose captions join the candidates for reranking; it is copied in"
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
        self.familiarity = Familiarity()
        self.vocabulary_size = 1
        self.second: nn.Module | None = None  # proposes more candidates

    @property
    def device(self) -> torch.device:
        return self.space.mean.device

    def fit(self, fitted: FittedParts) -> None:
        """Take from the training data what is measured, not learned."""
        self.fitted = fitted
        self.space.load_state_dict(fitted.space.state_dict())
        self.familiarity.fit(fitted.sample.images, fitted.sample.text)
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
        settings = self.settings
        options = Search(
            settings.decode_beam, settings.decode_max_len, lenpen=settings.decode_lenpen
        )
        if self.memory is None or not rerank:
            return replace(options, beam=settings.plain_beam or options.beam)
        if settings.decode_search == "sampling":
            return replace(
                options, sampling=True, temperature=settings.decode_temperature, top_k=TOP_K, seed=0
            )
        return options

    def caption(
        self,
        images: Images,
        options: Search | None = None,
        members: Iterable[Decoder] | None = None,
        rerank: bool = True,
    ) -> Hypotheses:
        """Captions for features as the store holds them, the best first."""
        return self.ranked(images, options or self.default_search(rerank), members, rerank)[0]

    def ranked(
        self, images: Images, options: Search, members: Iterable[Decoder] | None, rerank: bool
    ) -> tuple[Hypotheses, Tensor | None]:
        """The same, and the captions' merits if they were reranked."""
        found = self.propose(images, options, members)
        if self.memory is None or not rerank or (options.sampling and options.seed is None):
            return found, None
        own = found.tokens.size(1)
        if self.second is not None:
            found = found.join(self.second(images, found.tokens.size(2)))
        return best_first(found, self.merit(found.tokens, images, own))

    def images_at_once(self, options: Search) -> int:
        # Samples share most of their rows, so they need far fewer logits than this allows.
        plain = self.device.type == "cpu" and not options.sampling
        most = CHUNK_LOGITS["cpu"] if plain else LOGITS_AT_ONCE
        return max(1, most // (options.beam * self.vocabulary_size))

    @torch.no_grad()
    def propose(
        self, images: Images, options: Search, members: Iterable[Decoder] | None = None
    ) -> Hypotheses:
        ensemble = self.ensemble(members)
        parts = images.split(self.images_at_once(options))
        found = [search(ensemble, self.for_decoding(part), options) for part in parts]
        return Hypotheses(*map(torch.cat, zip(*found, strict=True)))

    def merit(self, tokens: Tensor, images: Images, own: int | None = None) -> Tensor:
        """The CIDEr that each candidate [B, K, T] can expect, by the reranker's references.

        Any after the first `own` are the second decoder's.
        """
        assert self.memory is not None
        if self.settings.rerank == "candidates":
            return self._consensus(tokens, own)
        merit, weight = self.reward(tokens, images), self.settings.rerank_consensus
        return (merit + weight * self._consensus(tokens, own)) / (1 + weight) if weight else merit

    def _consensus(self, tokens: Tensor, own: int | None) -> Tensor:
        own = own or tokens.size(1)
        votes = torch.ones(tokens.size(1), device=tokens.device)
        votes[own:] = SECOND_VOTE
        return self.training_memory().cider_with_each_other(tokens, votes) / max(1, own - 1)


def best_first(found: Hypotheses, merit: Tensor) -> tuple[Hypotheses, Tensor]:
    """In the order of merit. A caption that was found again counts as not found."""
    again = found.tokens[:, :, None].eq(found.tokens[:, None]).all(3).tril(-1).any(2)
    found = found._replace(scores=found.scores.masked_fill(again, -torch.inf))
    merit, order = merit.masked_fill(found.scores.isneginf(), -1).sort(descending=True, stable=True)
    return found.take(order), merit
