"""How sure the ensemble is, and which images would teach it most."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_fsic.criterions.losses import chunks, logits_of
from fairseq_fsic.models.batches import Images, Packed, pack_beams
from fairseq_fsic.models.decoder import Decoder
from fairseq_fsic.models.ensemble import Ensemble, combine

NEIGHBOURHOOD = 4000  # images whose coverage is measured, at most


@torch.no_grad()
def member_agreement(members: Sequence[Decoder], images: Images, tokens: Tensor) -> Tensor:
    """The probability mass that all members share, averaged along each caption: [B, K]."""
    count, beam, _ = tokens.shape
    captions = pack_beams(tokens)
    read = [(member.head(), member.read(images, captions)) for member in members]
    shared = torch.cat(
        [
            torch.stack([logits_of(rows[chunk], out).softmax(1) for out, rows in read])
            .amin(0)
            .sum(1)
            for chunk in chunks(read[0][1], members[0].head())
        ]
    )
    means = shared.new_zeros(count * beam)
    means.scatter_reduce_(0, captions.caption, shared, "mean", include_self=False)
    return means.view(count, beam)


def most_covering(unpaired: Tensor, paired: Tensor, count: int) -> list[int]:
    """Greedily, the unpaired images that bring the others nearest to a captioned one.

    Takes directions [N, D]. It favours the middle of large groups that have no caption yet.
    """
    order = torch.randperm(len(unpaired), generator=torch.Generator().manual_seed(0))
    pool = order[: max(NEIGHBOURHOOD, 2 * count)]
    judged = unpaired[pool[:NEIGHBOURHOOD]]
    similarity = unpaired[pool] @ judged.T
    covered = judged.new_full((len(judged),), -1)
    for part in paired.split(1024) if len(paired) else ():
        covered = torch.maximum(covered, (part @ judged.T).amax(0))
    chosen: list[int] = []
    for _ in range(count):
        gains = (similarity - covered).clamp_min_(0).sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, similarity[chosen[-1]])
    return pool[chosen].tolist()


@torch.no_grad()
def token_losses(ensemble: Ensemble, images: Images, captions: Packed) -> Tensor:
    """The ensemble's negative log-probability of each real token, [N]."""
    read = [(member.head(), member.read(images, captions)) for member in ensemble.members]
    parts = []
    for chunk in chunks(read[0][1], read[0][0]):
        log_probs = combine([logits_of(rows[chunk], out) for out, rows in read], ensemble.geometric)
        parts.append(-log_probs.gather(1, captions.targets[chunk, None])[:, 0])
    return torch.cat(parts)
