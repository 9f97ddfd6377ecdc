"""Self-distillation on unpaired images (Eq. 4 and 5), and the methods it is compared with."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Images, Packed, pack_beams
from fairseq_fsic.core.ensemble import combine
from fairseq_fsic.core.memory import CaptionMemory
from fairseq_fsic.core.model import CaptionModel
from fairseq_fsic.core.search import Hypotheses, Search, search
from fairseq_fsic.settings import setting
from fairseq_fsic.symbols import EOS, PAD

AGREEMENT_TEMPERATURE = 0.2  # on CIDEr's own scale, where 1 is a good caption
BY_AGREEMENT = ("agreement", "advantage")


@dataclass
class DistillationSettings:
    pseudo_beam: int = setting(5, "K, the pseudo captions for each unpaired image", least=1)
    pseudo_search: str = setting("beam", "how they are found", choices=("beam", "sampling"))
    pseudo_temperature: float = setting(1.0, "the temperature of that search", least=0.01)
    confidence: str = setting(
        "sum",
        "how they are weighted; sum is Confidence Reweighting",
        choices=("sum", "mean", "uniform", "best", *BY_AGREEMENT),
    )
    distillation: str = setting(
        "logits",
        "what the student imitates along them",
        choices=("logits", "probabilities", "soft", "hard", "mutual", "self-critical"),
    )


class PseudoCaptions(NamedTuple):
    tokens: Tensor  # [B, K, T]
    weights: Tensor  # [B, K]


def confidence(found: Hypotheses, kind: str) -> Tensor:
    """gamma [B, K]. Eq. 4 is the kind "sum"."""
    total = found.log_probs.sum(2)
    lengths = found.tokens.ne(PAD).sum(2)
    scores = {"sum": total, "mean": total / lengths}.get(kind, torch.zeros_like(total))
    return scores.masked_fill(lengths == 0, -torch.inf).softmax(1)


@torch.no_grad()
def pseudo_captions(
    model: CaptionModel,
    images: Images,
    settings: DistillationSettings,
    memory: CaptionMemory | None,
) -> PseudoCaptions:
    options = Search(
        settings.pseudo_beam,
        model.settings.decode_max_len,
        lenpen=model.settings.decode_lenpen,
        temperature=settings.pseudo_temperature,
        sampling=settings.pseudo_search == "sampling",
    )
    found = search(model.ensemble(), model.space.for_decoding(images), options)
    if settings.confidence == "best":
        found = found.best(1)
    weights = confidence(found, settings.confidence)
    if settings.confidence in BY_AGREEMENT:
        assert memory is not None
        directions = model.space.directions(images)
        support = memory.support(found.tokens, directions, model.settings.rerank_neighbours)
        preferred = (weights.log() + support / AGREEMENT_TEMPERATURE).softmax(1)
        # Subtracting the mean weight also pushes the student away from the worse captions.
        weights = preferred - weights if settings.confidence == "advantage" else preferred
    return PseudoCaptions(found.tokens, weights)


def pack_pseudo(pseudo: PseudoCaptions, kind: str) -> tuple[Packed, Tensor]:
    """The captions, and gamma_k * K for each of their tokens."""
    tokens = pseudo.tokens
    if kind in ("logits", "probabilities"):  # the released code leaves the end token out
        tokens = tokens.masked_fill(tokens == EOS, PAD)
    captions = pack_beams(tokens)
    return captions, pseudo.weights.flatten()[captions.caption] * tokens.size(1)


def distillation_loss(
    model: CaptionModel, index: int, images: Images, captions: Packed, weights: Tensor, kind: str
) -> Tensor:
    """Eq. 5 for student `index`, without its factor M."""
    student = model.student(index)
    rows = student.read(model.space.for_training(images), captions)
    head = student.head()
    if kind == "hard":
        loss = losses.cross_entropy(captions.targets, weights)
        return losses.summed_loss(rows, head, loss) / len(rows)

    clean = model.space.for_decoding(images)
    peers = [peer for peer in model.members(students=True) if peer is not student]
    with torch.no_grad():
        members = peers if kind == "mutual" else model.members()
        read = [(member.read(clean, captions), member.head()) for member in members]
    geometric = model.settings.ensemble_mean == "logits"

    def target(sources: list[tuple[Tensor, nn.Linear | None]]) -> losses.Target:
        return lambda chunk: combine(
            [losses.logits_of(own[chunk], out) for own, out in sources], geometric
        )

    if kind == "mutual":  # the mean divergence from each peer
        each = [losses.divergence(target([peer]), weights) for peer in read]
        total = torch.stack([losses.summed_loss(rows, head, loss) for loss in each]).mean()
        return total / len(rows)
    measure, terms = {
        "logits": (losses.logit_distance, rows.size(1) if head is None else head.out_features),
        "probabilities": (losses.probability_distance, 1),
        "soft": (losses.divergence, 1),
    }[kind]
    return losses.summed_loss(rows, head, measure(target(read), weights)) / (len(rows) * terms)
