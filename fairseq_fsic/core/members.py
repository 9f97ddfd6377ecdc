"""M students and their teachers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from torch import Tensor, nn

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import MOST_BEAM, setting
from fairseq_fsic.core.batches import Batch, Images
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.ensemble import Ensemble, widen
from fairseq_fsic.core.teachers import MeanTeachers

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
