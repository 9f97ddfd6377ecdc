"""M students, their teachers, and how they caption an image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import nn

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.bridge import Bridge, Material
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.embedders import EMBEDDERS
from fairseq_fsic.core.ensemble import Ensemble
from fairseq_fsic.core.memory import CaptionMemory
from fairseq_fsic.core.search import Hypotheses, Search, search
from fairseq_fsic.core.space import FeatureSpace
from fairseq_fsic.core.teachers import MeanTeachers
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import setting
from fairseq_fsic.symbols import PAD


@dataclass
class ModelSettings:
    ensemble_size: int = setting(3, "M, the number of students", least=1)
    teacher_alpha: float = setting(0.99, "alpha, the teachers' decay", least=0, most=1)
    ensemble_mean: str = setting(
        "probabilities", "what the ensemble averages", choices=("probabilities", "logits")
    )
    output_prior: str = setting("off", "start at the tokens' frequencies", choices=("on", "off"))
    feature_space: str = setting("raw", "what the decoders see", choices=("raw", "centred"))
    signal: float = setting(0.0, "share of signal in centred features; 0 fits it", least=0, most=1)
    feature_scale: float = setting(1.0, "deviation of centred features in training", least=0)
    retrieve_by: str = setting(
        "predicted", "the captions' directions in retrieval", choices=EMBEDDERS
    )
    decode_beam: int = setting(5, "beam size for validation, and the default later", least=1)
    decode_lenpen: float = setting(0.0, "length penalty, likewise")
    decode_max_len: int = setting(20, "most tokens in a caption, likewise", least=1)
    rerank: str = setting(
        "none", "reorder the beam by agreement", choices=("none", "retrieved", "candidates")
    )
    rerank_neighbours: int = setting(32, "captions retrieved for that", least=1)
    plain_beam: int = setting(0, "beam size without reranking; 0 is --decode-beam", least=0)


class CaptionModel(nn.Module):
    def __init__(self, students: Sequence[Decoder], settings: ModelSettings, feature_size: int):
        super().__init__()
        self.settings = settings
        self.students = nn.ModuleList(students)
        self.teachers = MeanTeachers(students)
        centred = settings.feature_space == "centred"
        self.space = FeatureSpace(feature_size, centred, settings.feature_scale)
        self.memory = None if settings.rerank == "none" else CaptionMemory()

    def fit(self, bridge: Bridge) -> None:
        """Take from the training data what is measured, not learned."""
        self.space.load_state_dict(bridge.space.state_dict())
        if self.space.centred:
            self.space.signal.fill_(self.settings.signal or bridge.signal)
        if self.memory is not None:
            self.memory = bridge.memory
        if self.settings.output_prior == "on":
            self._start_at_frequencies(bridge.material)

    @torch.no_grad()
    def _start_at_frequencies(self, material: Material) -> None:
        """Otherwise a deep decoder can saturate its gates in order to learn them, and stall."""
        tokens = material.tokens[material.tokens != PAD]
        logits = (torch.bincount(tokens, minlength=len(material.folded)) + 0.5).log()
        for member in self.members() + self.members(students=True):
            head = member.head()
            if head is None or head.bias is None:
                raise InputError("--output-prior needs a decoder whose `head` has a bias")
            head.bias.copy_(logits - logits.mean())

    def student(self, index: int) -> Decoder:
        return cast(Decoder, self.students[index])

    def update_teachers(self) -> None:
        self.teachers.update(self.students, self.settings.teacher_alpha)

    def members(self, chosen: str = "", students: bool = False) -> list[Decoder]:
        """The teachers or the students in a list such as "0,2"; all if it is empty."""
        members = list(cast(Iterable[Decoder], self.students) if students else self.teachers)
        numbered = {str(m): member for m, member in enumerate(members)}
        try:
            return [numbered[m.strip()] for m in chosen.split(",")] if chosen else members
        except KeyError:
            known = ",".join(numbered)
            raise InputError(f"--members is {chosen!r}, but this model has {known}") from None

    def ensemble(self, members: Iterable[Decoder] | None = None) -> Ensemble:
        return Ensemble(members or self.teachers, self.settings.ensemble_mean == "logits")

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
        found = search(self.ensemble(members), self.space.for_decoding(images), options)
        if self.memory is None or not rerank or options.sampling:
            return found
        if self.settings.rerank == "candidates":
            support = self.memory.consensus(found.tokens)
        else:
            directions = self.space.directions(images)
            support = self.memory.support(found.tokens, directions, self.settings.rerank_neighbours)
        support = support.masked_fill(found.scores.isneginf(), -1)
        return found.take(support.argsort(dim=1, descending=True, stable=True))
