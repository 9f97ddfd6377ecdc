"""Batched beam search and sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.kernels.products import fixed_weights
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import State, select
from fairseq_fsic.models.ensemble import Ensemble
from fairseq_fsic.text.symbols import BOS, EOS, PAD, UNK

# Steps between looks for finished images. A look waits for a GPU, and changes no result.
LOOK_EVERY = {"cpu": 1}
BLOCK = 32  # tokens
# Changes log-probabilities [N, V] in place, given the captions so far [N, step].
LogitsProcessor = Callable[[Tensor, Tensor], None]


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
    seed: int | None = None  # all images then share random numbers; the first sample is greedy
    banned: tuple[int, ...] = ()  # tokens that are never written, besides the special ones
    processors: tuple[LogitsProcessor, ...] = ()
    openings: tuple[tuple[int, ...], ...] = ()  # for each image, the tokens that it must begin with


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


def search(
    ensemble: Ensemble, images: Images, options: Search, start: State | None = None
) -> Hypotheses:
    """`start` is the ensemble's state before any token, if that is known already."""
    with torch.no_grad(), fixed_weights(ensemble.members):
        start = ensemble.begin(images) if start is None else start
        return (_sample if options.sampling else _beam_search)(ensemble, images, options, start)


def _beam_search(ensemble: Ensemble, images: Images, options: Search, state: State) -> Hypotheses:
    beam, device = options.beam, images.features.device
    stride = LOOK_EVERY.get(device.type, 4)
    result, done = (
        _blank(images, beam, options, -math.inf),
        _blank(images, beam, options, -math.inf),
    )
    alive = _begun(images, 1, options)
    active = torch.arange(len(images.features), device=device)
    shared = dict(state)  # the tensors that are still the same for all beams of an image
    for step in range(options.max_len + 1):
        prefixes = alive.tokens.flatten(0, 1)
        logits, state = ensemble(_last_tokens(prefixes, step), state)
        width = alive.scores.size(1)
        log_probs = _allowed(logits[:, 0], prefixes, step, options).unflatten(0, (-1, width))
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
        if (step + 1) % stride and step < options.max_len:
            kept = torch.arange(len(active), device=device)
        else:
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
    images, width, words = log_probs.shape
    if words % BLOCK:
        log_probs = F.pad(log_probs, (0, -words % BLOCK), value=-math.inf)
    # The best tokens lie in the blocks with the highest peaks, which are far cheaper to find.
    blocks = log_probs.unflatten(2, (-1, BLOCK))
    peaks, each = (alive.scores[..., None] + blocks.amax(3)).flatten(1), blocks.size(2)
    best = peaks.topk(min(beam, width * each)).indices
    top = blocks.flatten(1, 2)[torch.arange(images, device=best.device)[:, None], best]
    totals = (alive.scores.gather(1, best // each)[..., None] + top).flatten(1)
    chosen = totals.topk(min(beam, width * words)).indices
    block, log_prob = best.gather(1, chosen // BLOCK), top.flatten(1).gather(1, chosen)
    parent, token = block // each, (block % each * BLOCK + chosen % BLOCK).clamp_max(words - 1)
    return alive.take(parent).extended(step, token, log_prob), parent


def _sample(ensemble: Ensemble, images: Images, options: Search, state: State) -> Hypotheses:
    """Samples with the same tokens so far share a row of the state, and ended ones have none."""
    beam, device = options.beam, images.features.device
    drawn = _begun(images, beam, options)
    tokens, log_probs = drawn.tokens.flatten(0, 1), drawn.log_probs.flatten(0, 1)
    uniform = _uniform_numbers(options, len(drawn.tokens)).to(device)
    alive = torch.arange(len(tokens), device=device)
    row, prefixes = alive // beam, tokens[::beam]
    # A seeded search reports the model's own probabilities, and fairseq's the tempered ones.
    plain = options if options.seed is None else replace(options, temperature=1)
    for step in range(options.max_len + 1):
        logits, state = ensemble(_last_tokens(prefixes, step), state)
        allowed = _allowed(logits[:, 0], prefixes, step, plain)
        top, order = allowed.topk(
            min(options.top_k, allowed.size(1)) if options.top_k > 0 else allowed.size(1)
        )
        probs = (top * (plain.temperature / options.temperature)).softmax(1)
        if options.top_p > 0:
            probs = probs.masked_fill(probs.cumsum(1) - probs >= options.top_p, 0)
        edges = probs.cumsum(1)[row]
        choice = (edges < uniform[alive, step, None] * edges[:, -1:]).sum(1)
        tokens[alive, step], log_probs[alive, step] = order[row, choice], top[row, choice]

        going = tokens[alive, step].ne(EOS).nonzero()[:, 0]
        if not len(going):
            break
        alive = alive[going]
        paths, row = (row * top.size(1) + choice)[going].unique(return_inverse=True)
        state = select(state, paths // top.size(1))
        prefixes = tokens[torch.empty_like(paths).scatter_(0, row, alive)]
    scores = drawn.log_probs.sum(2) / drawn.tokens.ne(PAD).sum(2) ** options.lenpen
    drawn = drawn._replace(scores=scores)
    return drawn.best(beam) if options.seed is None else drawn


def _uniform_numbers(options: Search, images: int) -> Tensor:
    """A number in [0, 1) for each sample and step, [images * beam, T]. 0 draws the likeliest."""
    beam, steps = options.beam, options.max_len + 1
    if options.seed is None:
        return torch.rand(images * beam, steps)
    # Evenly spread at each step, so that a few samples stand well for the whole distribution.
    order, offset = torch.rand(
        2, steps, beam - 1, generator=torch.Generator().manual_seed(options.seed)
    )
    spread = (order.argsort(1) + offset) / max(1, beam - 1)
    return F.pad(spread.T, (0, 0, 1, 0)).repeat(images, 1)


def _blank(images: Images, count: int, options: Search, score: float) -> Hypotheses:
    shape = (len(images.features), count, options.max_len + 1)
    dtype = torch.promote_types(images.features.dtype, torch.float32)
    log_probs = images.features.new_zeros(shape, dtype=dtype)
    tokens = torch.full_like(log_probs, PAD, dtype=torch.long)
    return Hypotheses(tokens, log_probs, log_probs[..., 0] + score)


def _begun(images: Images, count: int, options: Search) -> Hypotheses:
    """The openings stand in their places ahead of time, and so follow their captions about."""
    found = _blank(images, count, options, 0)
    for image, opening in enumerate(options.openings):
        opening = opening[: options.max_len]
        found.tokens[image, :, : len(opening)] = as_tensor(opening, found.tokens.device)
    return found


def _last_tokens(tokens: Tensor, step: int) -> Tensor:
    return tokens[:, step - 1 : step] if step else torch.full_like(tokens[:, :1], BOS)


@lru_cache(maxsize=256)
def as_tensor(ids: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(ids, dtype=torch.long, device=device)


def _allowed(log_probs: Tensor, prefixes: Tensor, step: int, options: Search) -> Tensor:
    """Log-probabilities [B * k, V], set to -inf for the tokens that may not come next."""
    if options.temperature != 1:
        log_probs = F.log_softmax(log_probs / options.temperature, -1)
    size = options.no_repeat_ngram
    if 0 < size <= step:
        tokens = prefixes[:, :step]
        ngrams = tokens.unfold(1, size, 1)
        repeats = ngrams[..., :-1].eq(tokens[:, None, step - size + 1 :]).all(2)
        log_probs.scatter_(1, ngrams[..., -1].masked_fill(~repeats, PAD), -math.inf)
    for token in (BOS, PAD, UNK):
        log_probs[:, token] = -math.inf
    if options.banned:
        log_probs.index_fill_(1, as_tensor(options.banned, log_probs.device), -math.inf)
    for process in options.processors:
        process(log_probs, prefixes[:, :step])
    if any(step < len(opening) for opening in options.openings):
        _force(log_probs, prefixes[:, step, None])
    if step == options.max_len:
        log_probs[:, UNK:] = -math.inf
    elif step < options.min_len:
        log_probs[:, EOS] = -math.inf
    return log_probs


def _force(log_probs: Tensor, due: Tensor) -> None:
    """Leave each row only its token of `due` [N, 1], unless that is padding."""
    is_forced, own = due.ne(PAD), log_probs.gather(1, due)
    log_probs.masked_fill_(is_forced, -math.inf)
    log_probs.scatter_(1, due, torch.where(is_forced, own.clamp_min(-100), own))
