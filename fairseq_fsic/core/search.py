"""Batched beam search and sampling."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import select
from fairseq_fsic.core.ensemble import Ensemble
from fairseq_fsic.core.symbols import BOS, EOS, PAD, UNK


@dataclass(frozen=True)
class Search:
    beam: int = 5
    max_len: int = 20  # tokens before the end token
    min_len: int = 1
    lenpen: float = 0.0  # a caption's score is its log-probability / length ** lenpen
    no_repeat_ngram: int = 0
    temperature: float = 1.0
    sampling: bool = False
    top_k: int = 0
    top_p: float = 0.0


class Hypotheses(NamedTuple):
    """K captions for each image, best first. One that was not found is padding, at -inf."""

    tokens: Tensor  # [B, K, T], with the end token
    log_probs: Tensor  # [B, K, T] of each token, 0 on padding
    scores: Tensor  # [B, K]

    def take(self, which: Tensor) -> "Hypotheses":
        """For each image, the captions `which` [B, k]."""
        image = torch.arange(len(which), device=which.device)[:, None]
        return Hypotheses(*(part[image, which] for part in self))

    def best(self, count: int) -> "Hypotheses":
        return self.take(self.scores.argsort(dim=1, descending=True, stable=True)[:, :count])

    def join(self, other: "Hypotheses") -> "Hypotheses":
        return Hypotheses(*(torch.cat(parts, 1) for parts in zip(self, other, strict=True)))

    def extended(self, step: int, token: Tensor, log_prob: Tensor) -> "Hypotheses":
        tokens, log_probs = self.tokens.clone(), self.log_probs.clone()
        tokens[..., step], log_probs[..., step] = token, log_prob
        return Hypotheses(tokens, log_probs, self.scores + log_prob)

    def rows(self, images: Tensor) -> "Hypotheses":
        return Hypotheses(*(part[images] for part in self))


def search(ensemble: Ensemble, images: Images, options: Search) -> Hypotheses:
    with torch.no_grad():
        return (_sample if options.sampling else _beam_search)(ensemble, images, options)


def _beam_search(ensemble: Ensemble, images: Images, options: Search) -> Hypotheses:
    beam, device = options.beam, images.features.device
    state = ensemble.start(*images)
    result, done = (
        _blank(images, beam, options, -math.inf),
        _blank(images, beam, options, -math.inf),
    )
    alive = _blank(images, 1, options, 0)
    active = torch.arange(len(images.features), device=device)
    shared = dict(state)  # the tensors that are still the same for all beams of an image
    for step in range(options.max_len + 1):
        logits, state = ensemble(_last_tokens(alive, step), state)
        width = alive.scores.size(1)
        log_probs = _allowed(logits[:, 0], alive, step, options).unflatten(0, (-1, width))
        end = log_probs[..., EOS].clone()
        ended = alive.extended(step, torch.full_like(end, EOS, dtype=torch.long), end)
        log_probs[..., EOS] = -math.inf
        alive, parent = _continue(alive, log_probs, step, beam)

        # An ending counts if it ranks among this step's best candidates.
        bar = torch.cat([alive.scores, ended.scores], 1).topk(alive.scores.size(1)).values[:, -1:]
        penalty = (step + 1) ** options.lenpen
        scores = ended.scores.masked_fill(ended.scores < bar, -math.inf) / penalty
        done = done.join(ended._replace(scores=scores)).best(beam)

        # Drop the images whose open beams cannot overtake their captions at any length.
        kindest = max((step + 2) ** options.lenpen, (options.max_len + 1) ** options.lenpen)
        kept = (alive.scores[:, 0] / kindest > done.scores[:, -1]).nonzero()[:, 0]
        same_shape = len(kept) == len(active) and parent.size(1) == width
        if len(kept) < len(active):
            for whole, part in zip(result, done, strict=True):
                whole[active] = part
            if not len(kept):
                break
            active, alive, done = active[kept], alive.rows(kept), done.rows(kept)
        rows = (kept[:, None] * width + parent[kept]).flatten()
        constant = {name for name, tensor in shared.items() if state.get(name) is tensor}
        moved = {name: state[name] for name in state if not (same_shape and name in constant)}
        state = state | select(moved, rows)
        shared = {name: state[name] for name in constant}
    missing = result.scores.isneginf()[..., None]
    tokens, log_probs, scores = result
    return Hypotheses(tokens.masked_fill(missing, PAD), log_probs.masked_fill(missing, 0), scores)


def _continue(
    alive: Hypotheses, log_probs: Tensor, step: int, beam: int
) -> tuple[Hypotheses, Tensor]:
    """The best continuations given log-probabilities [B, k, V], and the beams they came from."""
    top, tokens = log_probs.topk(min(beam, log_probs.size(2)))
    totals = (alive.scores[..., None] + top).flatten(1)
    chosen = totals.topk(min(beam, totals.size(1))).indices
    parent = chosen // top.size(2)
    token, log_prob = tokens.flatten(1).gather(1, chosen), top.flatten(1).gather(1, chosen)
    return alive.take(parent).extended(step, token, log_prob), parent


def _sample(ensemble: Ensemble, images: Images, options: Search) -> Hypotheses:
    drawn = _blank(images, options.beam, options, 0)
    rows = torch.arange(len(images.features), device=images.features.device)
    state = select(ensemble.start(*images), rows.repeat_interleave(options.beam))
    ended = torch.zeros_like(drawn.scores, dtype=torch.bool)
    for step in range(options.max_len + 1):
        logits, state = ensemble(_last_tokens(drawn, step), state)
        log_probs = _allowed(logits[:, 0], drawn, step, options)
        log_probs[:, EOS].masked_fill_(ended.flatten(), 0)  # ended rows must draw something too
        probs, order = log_probs.softmax(1).sort(descending=True)
        if options.top_p > 0:
            probs = probs.masked_fill(probs.cumsum(1) - probs >= options.top_p, 0)
        if options.top_k > 0:
            probs = probs[:, : options.top_k]
        token = order.gather(1, probs.multinomial(1))
        log_prob = log_probs.gather(1, token).view_as(ended).masked_fill(ended, 0)
        token = token.view_as(ended).masked_fill(ended, PAD)
        drawn = drawn.extended(step, token, log_prob)
        ended = ended | token.eq(EOS)
        if ended.all():
            break
    lengths = drawn.tokens.ne(PAD).sum(2)
    return drawn._replace(scores=drawn.scores / lengths**options.lenpen).best(options.beam)


def _blank(images: Images, count: int, options: Search, score: float) -> Hypotheses:
    shape = (len(images.features), count, options.max_len + 1)
    dtype = torch.promote_types(images.features.dtype, torch.float32)
    log_probs = images.features.new_zeros(shape, dtype=dtype)
    tokens = torch.full_like(log_probs, PAD, dtype=torch.long)
    return Hypotheses(tokens, log_probs, log_probs[..., 0] + score)


def _last_tokens(prefixes: Hypotheses, step: int) -> Tensor:
    tokens = prefixes.tokens.flatten(0, 1)
    return tokens[:, step - 1 : step] if step else torch.full_like(tokens[:, :1], BOS)


def _allowed(log_probs: Tensor, prefixes: Hypotheses, step: int, options: Search) -> Tensor:
    """Log-probabilities [B * k, V], set to -inf for the tokens that may not come next."""
    if options.temperature != 1:
        log_probs = F.log_softmax(log_probs / options.temperature, -1)
    size = options.no_repeat_ngram
    if 0 < size <= step:
        tokens = prefixes.tokens.flatten(0, 1)[:, :step]
        ngrams = tokens.unfold(1, size, 1)
        repeats = ngrams[..., :-1].eq(tokens[:, None, step - size + 1 :]).all(2)
        log_probs.scatter_(1, ngrams[..., -1].masked_fill(~repeats, PAD), -math.inf)
    for token in (BOS, PAD, UNK):
        log_probs[:, token] = -math.inf
    if step == options.max_len:
        log_probs[:, UNK:] = -math.inf
    elif step < options.min_len:
        log_probs[:, EOS] = -math.inf
    return log_probs
