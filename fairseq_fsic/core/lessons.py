"""Cross entropy on real captions, which is the loss of most terms."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.common.symbols import PAD
from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Images, join_images, pack
from fairseq_fsic.core.decoder import Decoder


class Lesson(NamedTuple):
    """Captions that a student learns to write for some images."""

    student: Decoder
    images: Images
    tokens: Tensor  # [C, T]
    owners: Tensor | None = None  # [C] the image of each caption; by default, caption i has image i
    factor: int = 1
    projected: bool = False  # the features stand after the decoder's projection
    weights: Tensor | None = None  # [C] of the captions; by default they count equally


def cross_entropies(lessons: dict[str, list[Lesson]], smoothing: float) -> dict[str, Tensor]:
    """For each name, the sum of its lessons' mean cross entropies, each times its factor.

    A student reads its lessons in one pass, as a small batch costs nearly as much as a large one.
    """
    passes = defaultdict(list)
    for name, own in lessons.items():
        for one in own:
            passes[one.student, one.projected, one.images.features.shape[1:]].append((name, one))
    parts: dict[str, list[Tensor]] = {name: [] for name in lessons}
    for together in passes.values():
        names, alike = zip(*together, strict=True)
        for name, one, (rows, targets, caption) in zip(names, alike, _read(alike), strict=True):
            weights = None if one.weights is None else one.weights[caption]
            loss = losses.cross_entropy(targets, weights, smoothing)
            summed = losses.summed_loss(rows, one.student.head(), loss)
            parts[name].append(
                one.factor * summed / (len(rows) if weights is None else weights.sum())
            )
    return {name: torch.stack(own).sum() for name, own in parts.items()}


def _read(lessons: Sequence[Lesson]) -> list[tuple[Tensor, ...]]:
    """For each lesson, the student's rows, their target tokens, and the caption of each."""
    width, images = max(one.tokens.size(1) for one in lessons), 0
    tokens, owners, lesson, numbers = [], [], [], []
    for number, one in enumerate(lessons):
        tokens.append(F.pad(one.tokens, (0, width - one.tokens.size(1)), value=PAD))
        own = torch.arange(len(one.tokens), device=one.tokens.device)
        owners.append(images + (own if one.owners is None else one.owners))
        lesson.append(torch.full_like(own, number))
        numbers.append(own)
        images += len(one.images.features)
    on_host = torch.cat(tokens).cpu()
    sizes = [int(some.ne(PAD).sum()) for some in on_host.split([len(own) for own in tokens])]
    captions = pack(on_host, torch.cat(owners), tokens[0].device)
    student, projected = lessons[0].student, lessons[0].projected
    rows = student.read(join_images([one.images for one in lessons]), captions, projected)
    order = torch.cat(lesson)[captions.caption].argsort(stable=True)
    parts = (rows, captions.targets, torch.cat(numbers)[captions.caption])
    sorted_parts = (part.index_select(0, order).split(sizes) for part in parts)
    return list(zip(*sorted_parts, strict=True))
