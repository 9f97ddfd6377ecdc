"""Algorithm 1 as one would first write it: step by step, padded, with a full log-softmax.

To be fair, it is batched, uses top-k, and takes no gradient that it does not need.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.models.batches import Batch, Images
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.decoder import Decoder, select
from fairseq_fsic.text.symbols import BOS, EOS, PAD, UNK


def log_probs(decoder: Decoder, features: Tensor, tokens: Tensor) -> list[Tensor]:
    state, steps = decoder.start(features, None), []
    for previous in F.pad(tokens[:, :-1], (1, 0), value=BOS).split(1, 1):
        logits, state = decoder(previous, state)
        steps.append(logits[:, 0].log_softmax(1))
    return steps


def cross_entropy(decoder: Decoder, features: Tensor, tokens: Tensor) -> Tensor:
    steps = zip(log_probs(decoder, features, tokens), tokens.unbind(1), strict=True)
    losses = [F.nll_loss(*step, ignore_index=PAD, reduction="sum") for step in steps]
    return torch.stack(losses).sum() / tokens.ne(PAD).sum()


@torch.no_grad()
def beam_search(
    teachers: list[Decoder], features: Tensor, beam: int, steps: int
) -> tuple[Tensor, Tensor]:
    count, device = len(features), features.device
    states = [teacher.start(features.repeat_interleave(beam, 0), None) for teacher in teachers]
    tokens = torch.full((count * beam, 1), BOS, device=device)
    scores = F.pad(features.new_zeros(count, 1), (0, beam - 1), value=-torch.inf)
    for step in range(steps + 1):
        outputs = [t(tokens[:, -1:], state) for t, state in zip(teachers, states, strict=True)]
        following = torch.stack([logits[:, 0].softmax(1) for logits, _ in outputs]).mean(0).log()
        following[:, [BOS, PAD, UNK] + [EOS] * (step == 0)] = -torch.inf
        if step == steps:
            following[:, UNK:] = -torch.inf
        ended = tokens.eq(EOS).any(1)
        following.masked_fill_(ended[:, None], -torch.inf)[:, PAD].masked_fill_(ended, 0)
        scores, chosen = (scores.view(-1, 1) + following).view(count, -1).topk(beam)
        rows = chosen // following.size(1) + beam * torch.arange(count, device=device)[:, None]
        tokens = torch.cat([tokens[rows.flatten()], chosen.view(-1, 1) % following.size(1)], 1)
        states = [select(state, rows.flatten()) for _, state in outputs]
    return tokens[:, 1:], scores


def image_loss(model: CaptionModel, student: Decoder, images: Images, beam: int) -> Tensor:
    teachers = model.members()
    tokens, scores = beam_search(teachers, images.features, beam, model.settings.decode_max_len)
    tokens, features = tokens[:, :-1], images.features.repeat_interleave(beam, 0)
    real = tokens.ne(PAD) & tokens.ne(EOS)
    weights = real * scores.softmax(1).view(-1, 1) * beam
    with torch.no_grad():
        members = zip(*(log_probs(teacher, features, tokens) for teacher in teachers), strict=True)
        targets = [torch.stack(step).exp().mean(0).log() for step in members]
    losses = []
    for ours, theirs in zip(log_probs(student, features, tokens), targets, strict=True):
        gap = (ours - ours.mean(1, keepdim=True)) - (theirs - theirs.mean(1, keepdim=True))
        losses.append(gap.square().mean(1) / 2)
    return (torch.stack(losses, 1) * weights).sum() / real.sum()


def pseudo_features(model: CaptionModel, z: Tensor, tokens: Tensor, steps: int) -> Tensor:
    teachers, squares = model.members(), torch.zeros_like(z)
    with model.teachers.dropout(True):
        for i in range(steps):
            loss = cross_entropy(teachers[i % len(teachers)], z.requires_grad_(), tokens)
            gradient = torch.autograd.grad(loss * len(z) / 250, z)[0]
            squares = 0.9 * squares + 0.1 * gradient**2 if i else gradient**2
            z = z.detach() - gradient / (squares + 1e-8).sqrt()
    return z


def plain_loss(model: CaptionModel, batch: Batch, settings: Any, n: int) -> Tensor:
    assert batch.paired_images and batch.images
    assert batch.paired_tokens is not None and batch.tokens is not None
    students, paired = model.members(students=True), batch.paired_images.features[batch.owners]
    pairs = torch.stack([cross_entropy(s, paired, batch.paired_tokens) for s in students]).sum()
    images = image_loss(model, students[n], batch.images, settings.pseudo_beam)
    noise = torch.randn(
        len(batch.tokens), *paired.shape[1:], device=paired.device, dtype=paired.dtype
    )
    z = pseudo_features(model, settings.pseudo_sigma * noise, batch.tokens, settings.inner_steps)
    captions = cross_entropy(students[n], z, batch.tokens)
    return pairs + len(students) * (
        settings.lambda_images * images + settings.lambda_captions * captions
    )
