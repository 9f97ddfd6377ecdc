"""The paper's students and teachers, with all that is fitted from the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import MOST_BEAM, setting
from fairseq_fsic.criterions.losses import CHUNK_LOGITS
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import Decoder
from fairseq_fsic.models.ensemble import Members, MemberSettings
from fairseq_fsic.models.search import Search
from fairseq_fsic.retrieval.embedders import EMBEDDERS
from fairseq_fsic.retrieval.familiarity import Familiarity
from fairseq_fsic.retrieval.fitted import FittedParts, TrainingSample
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.retrieval.pooled import PooledCaptions
from fairseq_fsic.retrieval.space import FeatureSpace
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.symbols import PAD
from fairseq_fsic.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.models.pretrained.tower import Tower
    from fairseq_fsic.rerank.ranker import Scorer

TOP_K = 20  # tokens that a sampled candidate chooses among
LOGITS_AT_ONCE = 2**24
USUAL_LENGTH = 48  # tokens; longer samples come in smaller batches, as their keys fill the memory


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
    rerank_check: float = setting(
        0.0, "weight in reranking of each word's likeness to the image, by the encoder", least=0
    )
    rerank_likelihood: float = setting(
        0.0, "weight in reranking of a caption's log-probability", least=0
    )
    rerank_overlap: str = setting(
        "cider",
        "how reranking compares a caption with the other candidates",
        choices=("cider", "words"),
    )
    rerank_agreement: float = setting(
        3.0, "evidence for a tag that all candidates have; it needs 2, with its likeness", least=0
    )
    scorers: str = setting("", "registered scorers that reranking also uses, such as one,other")
    decode_search: str = setting(
        "beam",
        "how candidates for reranking are found; sampling is seeded",
        choices=("beam", "sampling"),
    )
    decode_temperature: float = setting(0.7, "temperature of sampled candidates", least=0.01)
    second_decoder: str = setting(
        "", "a finished run, whose captions join the candidates for reranking; it is copied in"
    )
    keep_form: str = setting(
        "off", "captions keep the examples' opening, ending, tags or JSON", choices=("on", "off")
    )
    plain_beam: int = setting(
        0, "beam size without reranking; 0 is --decode-beam", least=0, most=MOST_BEAM
    )


class CaptionModel(Members):
    """It owns what is measured from the data. Its modules are saved; `fitted` serves training."""

    settings: ModelSettings
    fitted: FittedParts
    vocabulary: Vocabulary
    word_vectors: Callable[[list[str]], Tensor]  # from whoever holds the encoder
    scorers: Sequence["Scorer"] = ()  # the user's own
    forms: Mapping[str, Form] = MappingProxyType({ONLY: Form()})  # by field
    reads_features = True  # those of the data set's encoder, so pseudo features can be made up
    logits_at_once = LOGITS_AT_ONCE

    def __init__(self, students: Sequence[Decoder], settings: ModelSettings, feature_size: int):
        super().__init__(students, settings)
        centred = settings.feature_space == "centred"
        self.space = FeatureSpace(feature_size, centred, settings.feature_scale)
        self.memory = None if settings.rerank == "none" else CaptionMemory()
        self.pooled: PooledCaptions | None = None  # stands in for the memory in an export
        self.familiarity = Familiarity()
        self.vocabulary_size = 1
        self.second: nn.Module | None = None  # its `model` proposes more candidates

    @property
    def device(self) -> torch.device:
        return self.space.mean.device

    @property
    def reranks(self) -> bool:
        return self.settings.rerank != "none"

    @property
    def looks_up(self) -> bool:
        """It has no decoder, and copies training captions."""
        return not self.teachers.members

    @property
    def columns(self) -> list[str]:
        """Those of an image's context that it reads."""
        return []

    def facts(self, images: Images) -> list[str]:
        """For each image, the text of its context that the decoder reads."""
        return [""] * len(images.features)

    def tokens_read(self, images: Images) -> list[int]:
        return [images.features.size(1)] * len(images.features)

    def tower(self, device: str, precision: str) -> "Tower | None":
        """What the decoder sees images through, besides the data set's encoder."""
        return None

    def view(self, data: "PreparedData", device: str, precision: str) -> "PreparedData":
        """The data set with the tokens and the images that this model takes."""
        return data

    def needs_features(self, rerank: bool) -> bool:
        """Those of the data set's encoder, in order to caption."""
        own = self.settings
        asks = own.rerank == "retrieved" or own.rerank_check > 0 or self.second is not None
        return self.reads_features or (asks and rerank and self.reranks)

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

    def reward(self, tokens: Tensor, images: Images) -> Tensor:
        """For captions [B, K, T] of unpaired images: [B, K]."""
        directions, count = self.space.directions(images), self.settings.rerank_neighbours
        return self.training_memory().cider_with_neighbours(tokens, directions, count)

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
            settings.decode_beam,
            settings.decode_max_len,
            lenpen=settings.decode_lenpen,
            banned=self.unwritten,
        )
        if self.looks_up:
            return replace(options, beam=settings.rerank_neighbours)
        if not (self.reranks and rerank):
            return replace(options, beam=settings.plain_beam or options.beam)
        if settings.decode_search == "sampling":
            return replace(
                options, sampling=True, temperature=settings.decode_temperature, top_k=TOP_K, seed=0
            )
        return options

    def images_at_once(self, options: Search) -> int:
        # Samples share most of their rows, so they need far fewer logits than this allows.
        plain = self.device.type == "cpu" and not options.sampling
        most = CHUNK_LOGITS["cpu"] if plain else self.logits_at_once
        if options.sampling:
            most = most * USUAL_LENGTH // max(USUAL_LENGTH, options.max_len)
        return max(1, most // (options.beam * self.vocabulary_size))
