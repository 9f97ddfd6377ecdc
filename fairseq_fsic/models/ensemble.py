"""M students, their mean teachers (Eq. 3), and the teachers' ensemble."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import MOST_BEAM, setting
from fairseq_fsic.models.batches import Batch, Images
from fairseq_fsic.models.decoder import Decoder, State


def widen(tensor: Tensor) -> Tensor:
    """Half precision is for matrix products; probabilities need float32 or more."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def combine(logits: list[Tensor], geometric: bool = False) -> Tensor:
    """Log-probabilities of the mean of the members' probabilities, or of their logits."""
    if len(logits) == 1:
        return logits[0].log_softmax(-1, dtype=torch.promote_types(logits[0].dtype, torch.float32))
    if geometric:
        total = sum(map(widen, logits[1:]), widen(logits[0]))
        return (total / len(logits)).log_softmax(-1)
    total = sum((widen(member).softmax(-1) for member in logits[1:]), widen(logits[0]).softmax(-1))
    return total.div_(len(logits)).clamp_min_(torch.finfo(total.dtype).tiny).log_()


class Ensemble(Decoder):
    """A decoder whose logits are the members' combined log-probabilities. Not for training."""

    def __init__(self, members: Iterable[Decoder], geometric: bool = False) -> None:
        super().__init__()
        self.members = list(members)  # a plain list, as the members belong to their model
        self.geometric = geometric

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return self.begin(Images(features, mask))

    def begin(self, images: Images) -> State:
        return _merge([member.begin(images) for member in self.members])

    @torch.no_grad()
    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        results = [member(tokens, _part(state, m)) for m, member in enumerate(self.members)]
        log_probs = combine([logits for logits, _ in results], self.geometric)
        return log_probs, _merge([after for _, after in results])


def _merge(states: list[State]) -> State:
    return {f"{m}.{name}": value for m, state in enumerate(states) for name, value in state.items()}


def _part(state: State, member: int) -> State:
    prefix = f"{member}."
    return {name[len(prefix) :]: value for name, value in state.items() if name.startswith(prefix)}


class FullPrecision(nn.Module):
    """A module that follows its parent between devices, but not into half precision."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FullPrecision":
        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            narrowed = converted.element_size() < min(4, tensor.element_size())
            return tensor.to(converted.device) if narrowed else converted

        return super()._apply(convert, recurse)


class MeanTeachers(FullPrecision):
    """One moving average for each student. In half precision, small steps would round to zero."""

    def __init__(self, students: Iterable[Decoder]) -> None:
        super().__init__()
        self.members = nn.ModuleList(map(deepcopy, students)).requires_grad_(False)
        self.eval()

    def __iter__(self) -> Iterator[Decoder]:
        return cast(Iterator[Decoder], iter(self.members))

    def train(self, mode: bool = True) -> "MeanTeachers":
        return super().train(False)  # fairseq calls train() on the whole model at every step

    @contextmanager
    def dropout(self, enabled: bool) -> Iterator[None]:
        self.members.train(enabled)
        try:
            yield
        finally:
            self.members.eval()

    @torch.no_grad()
    def update(self, students: nn.ModuleList, alpha: float) -> None:
        averages: list[Tensor] = list(self.members.parameters())
        latest = [parameter.to(averages[0].dtype) for parameter in students.parameters()]
        torch._foreach_lerp_(averages, latest, 1 - alpha)
        for ours, theirs in zip(self.members.buffers(), students.buffers(), strict=True):
            ours.copy_(theirs)


MOST_LENPEN = 10


@dataclass
class MemberSettings:
    ensemble_size: int = setting(3, "M, the number of students", least=1)
    teacher_alpha: float = setting(0.99, "alpha, the teachers' decay", least=0, most=1)
    ensemble_mean: str = setting(
        "probabilities", "what the ensemble averages", choices=("probabilities", "logits")
    )
    decode_beam: int = setting(5, "captions that the search keeps", least=1, most=MOST_BEAM)
    decode_lenpen: float = setting(
        0.0,
        "the search divides by a caption's length to this power",
        least=-MOST_LENPEN,
        most=MOST_LENPEN,
    )
    decode_max_len: int = setting(20, "most tokens that the search writes", least=1, most=10**5)


class Members(nn.Module):
    unwritten: tuple[int, ...] = ()  # tokens that no search may choose

    def __init__(self, students: Sequence[Decoder], settings: MemberSettings) -> None:
        super().__init__()
        self.settings = settings
        self.students = nn.ModuleList(students)
        self.teachers = MeanTeachers(students)

    def for_decoding(self, images: Images) -> Images:
        """What the decoders see of stored features. In the paper, those very features."""
        return Images(widen(images.features), images.mask)

    def for_training(self, images: Images) -> Images:
        return self.for_decoding(images)

    def blank(self, batch: Batch) -> Tensor:
        """Zeros in the shape of one image's features, [R, D]."""
        images = batch.paired_images or batch.images
        assert images is not None
        return self.for_decoding(images.select(slice(1))).features[0] * 0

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


def check_search(beam: int | None, lenpen: float) -> None:
    """The limits of the decoding settings, for the flags that override them."""
    if not 0 <= (beam or 0) <= MOST_BEAM:
        raise InputError(f"--beam and --nbest must be from 1 to {MOST_BEAM}, not {beam}")
    if not abs(lenpen) <= MOST_LENPEN:
        raise InputError(f"--lenpen is {lenpen}, but must be from {-MOST_LENPEN} to {MOST_LENPEN}")
