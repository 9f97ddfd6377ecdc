"""`check_decoder`: does a decoder keep the promises that the method relies on?"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.criterions.losses import cross_entropy, logits_of, summed_loss
from fairseq_fsic.models.batches import Images, Packed, pack
from fairseq_fsic.models.decoder import SHARED, Decoder, State, select
from fairseq_fsic.models.registry import ARCHITECTURES, architecture, load_decoders
from fairseq_fsic.text.symbols import BOS, EOS, PAD, UNK

BATCH, REGIONS, STEPS = 3, 4, 6


class DecoderError(AssertionError):
    """The message starts with the name of the check that failed."""


def check_decoder(
    decoder: str | type[Decoder] | Decoder,
    vocabulary_size: int = 23,
    feature_size: int = 10,
    **settings: Any,
) -> None:
    """Raise `DecoderError` at the first fault.

    Give a registered name or class, with any `settings` to change; or an instance, with the sizes
    that it was built for.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if not isinstance(decoder, Decoder):
            load_decoders()
            named = {entry.decoder: name for name, entry in ARCHITECTURES.items()}
            built = architecture(
                decoder if isinstance(decoder, str) else named.get(decoder, repr(decoder))
            )
            decoder = built.build(
                {"width": 16, "pretrained_precision": "float32"} | settings,
                vocabulary_size,
                feature_size,
            )
        training = decoder.training
        vocabulary_size = getattr(decoder, "vocabulary_size", vocabulary_size)  # a pretrained one's
        feature_size = getattr(decoder, "feature_size", feature_size)
        checks = _Checks(decoder.eval(), vocabulary_size, feature_size)
        try:
            for name in _Checks.ORDER:
                with _named(name.replace("_", " ")):
                    getattr(checks, name)()
        finally:
            decoder.train(training)


@contextmanager
def _named(check: str) -> Iterator[None]:
    try:
        yield
    except DecoderError as error:
        raise DecoderError(f"{check}: {error}") from None
    except Exception as error:
        raise DecoderError(f"{check}: the decoder raised {error!r}") from error


def _require(condition: object, message: str) -> None:
    if not condition:
        raise DecoderError(message)


def _close(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(
        a, b, 1e-4, 1e-5 * max(1, float(b.detach().abs().max()))
    )


class _Checks:
    ORDER = (
        *("shapes", "state", "determinism", "causality", "step_by_step", "reordering"),
        *("masking", "gradient", "fast_paths", "loss_gradients", "training"),
    )

    def __init__(self, decoder: Decoder, vocabulary_size: int, feature_size: int) -> None:
        self.decoder, self.size = decoder, vocabulary_size
        self.features = torch.randn(BATCH, REGIONS, feature_size)
        self.mask = torch.arange(REGIONS) < torch.tensor([[REGIONS], [1], [2]])
        self.tokens = torch.randint(UNK + 1, vocabulary_size, (BATCH, STEPS))
        self.tokens[:, 0] = BOS

    def begin(self) -> State:
        return self.decoder.start(self.features, self.mask)

    def logits(self, features: Tensor, mask: Tensor | None) -> Tensor:
        return self.decoder(self.tokens, self.decoder.start(features, mask))[0]

    def shapes(self) -> None:
        for features, mask in ((self.features, self.mask), (self.features[:, :1], None)):
            logits = self.logits(features, mask)
            wanted = (BATCH, STEPS, self.size)
            _require(
                logits.shape == wanted, f"logits are {tuple(logits.shape)}, not [B, T, V] {wanted}"
            )
            _require(logits.isfinite().all(), "the logits are not all finite")

    def state(self) -> None:
        state = self.begin()
        names = {*state}
        before = {name: value.clone() for name, value in state.items() if torch.is_tensor(value)}
        others = {name: _contents(value) for name, value in state.items() if name not in before}
        with torch.no_grad():
            after = self.decoder(self.tokens[:, :1], state)[1]
        for name, value in (*state.items(), *after.items()):
            first = name.endswith(SHARED) or (
                torch.is_tensor(value) and value.shape[:1] == (BATCH,)
            )
            _require(
                first, f"state[{name!r}] must be a tensor with the batch first, for reordering"
            )
        same = state.keys() == names and all(torch.equal(state[k], before[k]) for k in before)
        same = same and all(_contents(state[name]) == was for name, was in others.items())
        _require(same, "forward changed its state in place; return a new dictionary and tensors")

    def determinism(self) -> None:
        first, second = (self.logits(self.features, self.mask) for _ in range(2))
        _require(_close(first, second), "two equal calls differ in eval mode; is dropout still on?")

    def causality(self) -> None:
        whole = self.logits(self.features, self.mask)
        for step in range(1, STEPS):
            changed = self.tokens.clone()
            changed[:, step:] = EOS
            early = self.decoder(changed, self.begin())[0][:, :step]
            _require(
                _close(early, whole[:, :step]), f"logits before position {step} see later tokens"
            )

    def step_by_step(self) -> None:
        whole = self.logits(self.features, self.mask)
        for size in (1, 2):
            state = self.begin()
            for start in range(0, STEPS, size):
                logits, state = self.decoder(self.tokens[:, start : start + size], state)
                _require(
                    _close(logits, whole[:, start : start + size]),
                    f"at position {start}, decoding in steps differs from the whole sequence; "
                    "the returned state must hold all that came before",
                )

    def reordering(self) -> None:
        whole = self.logits(self.features, self.mask)
        for rows in (torch.tensor([2, 0, 0]), torch.tensor([1, 2, 2, 0, 1])):
            state = select(self.decoder(self.tokens[:, :2], self.begin())[1], rows)
            _require(
                _close(self.decoder(self.tokens[rows, 2:], state)[0], whole[rows, 2:]),
                "selecting rows of the state changes their logits; keep nothing about an image "
                "on the module, and let no row depend on another",
            )

    def masking(self) -> None:
        whole = self.logits(self.features, self.mask)
        for row, count in enumerate(self.mask.sum(1).tolist()):
            alone = self.logits(self.features[:, :count], None)[row]
            _require(_close(alone, whole[row]), "regions that the mask hides change the logits")

    def gradient(self) -> None:
        features = self.features.clone().requires_grad_()
        logits = self.logits(features, self.mask)
        loss = (logits * torch.randn_like(logits)).sum()
        found = (
            torch.autograd.grad(loss, features, allow_unused=True)[0]
            if loss.requires_grad
            else None
        )
        _require(
            found is not None and found.isfinite().all() and found.flatten(1).any(1).all(),
            "no finite gradient reaches the features, so there can be no pseudo features",
        )

    def captions(self) -> Packed:
        captions = self.tokens.roll(-1, 1).masked_fill(self.tokens.roll(-1, 1) == BOS, EOS)
        captions[0, 2:], captions[2, 4:] = PAD, PAD
        return pack(captions)

    def fast_paths(self) -> None:
        packed, decoder = self.captions(), self.decoder
        wanted = packed.tokens_of(self.logits(self.features, self.mask)[packed.image])
        for projected in (False, True):
            features = decoder.project(self.features) if projected else self.features
            rows = decoder.read(Images(features, self.mask), packed, projected)
            _require(
                _close(logits_of(rows, decoder.head()), wanted),
                "reader, head, project and start_projected together differ from start and forward",
            )

    def loss_gradients(self) -> None:
        packed, decoder = self.captions(), deepcopy(self.decoder)
        features = self.features.clone().requires_grad_()
        learned = {name: p for name, p in decoder.named_parameters() if p.requires_grad}
        with torch.no_grad():  # weights that start at zero, as LoRA's do, would hide faults
            for parameter in learned.values():
                parameter.add_(0.03 * torch.randn_like(parameter))
        learned["the features"] = features  # type: ignore[assignment]
        logits = decoder(self.tokens, decoder.start(features, self.mask))[0]
        plain = F.cross_entropy(
            packed.tokens_of(logits[packed.image]), packed.targets, reduction="sum"
        )
        rows = decoder.read(Images(features, self.mask), packed)
        fast = summed_loss(rows, decoder.head(), cross_entropy(packed.targets))
        wanted, found = (
            torch.autograd.grad(loss, list(learned.values()), materialize_grads=True)
            for loss in (plain, fast)
        )
        for name, ours, theirs in zip(learned, found, wanted, strict=True):
            _require(
                (ours - theirs).norm() <= 1e-3 * theirs.norm() + 1e-5,
                f"through reader and head, the gradient of {name} differs from forward's",
            )

    def training(self) -> None:
        """As in the warm-up, which has one blank image, and in the inner loop."""
        decoder, packed = deepcopy(self.decoder).train(), self.captions()
        before = {name: buffer.clone() for name, buffer in decoder.named_buffers()}
        blank = Images(torch.zeros_like(self.features[:1]))
        batches = [
            (Images(self.features, self.mask), packed),
            (blank, replace(packed, image=torch.zeros_like(packed.image))),
            (blank, pack(self.tokens[:1, 1:])),
        ]
        try:
            for images, captions in batches:
                rows = decoder.read(images, captions)
                loss = summed_loss(rows, decoder.head(), cross_entropy(captions.targets))
                _require(loss.isfinite(), "in training mode, the loss is not finite")
                loss.backward()
        except ValueError as error:
            raise DecoderError(
                f"it fails in training mode on a single image ({error}). If it has BatchNorm, use "
                "LayerNorm instead"
            ) from error
        for name, parameter in decoder.named_parameters():
            _require(
                parameter.grad is None or parameter.grad.isfinite().all(),
                f"features of zero, as in the warm-up, give {name} a gradient that is not finite",
            )
        for name, buffer in decoder.named_buffers():
            _require(
                name not in before or torch.equal(buffer, before[name]),
                f"{name} changes in training mode, so pseudo features would change the teachers. "
                "If it is BatchNorm's, use LayerNorm instead",
            )


def _contents(value: Any) -> Any:
    """Of a shared state. Other objects than these, such as a cache, may keep what they compute."""
    if isinstance(value, dict):
        return {name: _contents(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_contents, value))
    return value.tolist() if torch.is_tensor(value) else value
