"""From a caption to the direction in which its image should lie."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.models.ensemble import FullPrecision
from fairseq_fsic.retrieval.space import unit
from fairseq_fsic.text.symbols import UNK

EMBEDDERS = ("predicted", "text", "adapted")
AT_ONCE = 512  # captions, as each bag of words is as long as the vocabulary
RIDGE = 1.0  # the bags of words have length 1, so this weighs as much as one caption


class Embedder(FullPrecision):
    basis: Tensor  # [D, r], orthonormal, spans every direction that this embedder gives
    spans_all = True  # `basis` is the identity
    pair_cosine: float  # the mean cosine between a paired caption's direction and its image's

    def coordinates(self, tokens: Tensor, text: Tensor | None) -> Tensor:
        """Directions in `basis`, [B, r], from tokens [B, T] or text embeddings [B, D]."""
        raise NotImplementedError

    def forward(self, tokens: Tensor, text: Tensor | None) -> Tensor:
        found = self.coordinates(tokens, text)
        return found if self.spans_all else found @ self.basis.T


class TextEmbedder(Embedder):
    """The text side of an image-text encoder. Centring closes the gap between its two sides."""

    mean: Tensor

    def __init__(self, corpus: Tensor, paired: Tensor, images: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", unit(corpus).mean(0))
        self.register_buffer("basis", torch.eye(len(self.mean)))
        self.pair_cosine = float((unit(unit(paired) - self.mean) * images).sum(1).mean())

    def coordinates(self, tokens: Tensor, text: Tensor | None) -> Tensor:
        assert text is not None
        return unit(unit(text) - self.mean)


class Adapted(Embedder):
    """Another embedder's directions, corrected by a matrix."""

    matrix: Tensor

    def __init__(self, embedder: Embedder, matrix: Tensor, pair_cosine: float) -> None:
        super().__init__()
        self.embedder, self.pair_cosine = embedder, pair_cosine
        self.register_buffer("matrix", matrix)
        self.register_buffer("basis", torch.eye(len(matrix)))

    def coordinates(self, tokens: Tensor, text: Tensor | None) -> Tensor:
        return unit(self.embedder(tokens, text) @ self.matrix)


class Predictor(Embedder):
    """Ridge regression on the pairs, from a caption's weighted bag of tokens."""

    spans_all = False
    rarity: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, corpus: Tensor, paired: Tensor, owners: Tensor, images: Tensor, size: int):
        """Caption `paired[i]` describes `images[owners[i]]`; the vocabulary has `size` tokens."""
        super().__init__()
        present = sum(_bags(part, torch.ones(size)).gt(0).sum(0) for part in corpus.split(AT_ONCE))
        rarity = ((1 + len(corpus)) / torch.as_tensor(present).clamp_min(1)).log().sqrt()
        mean = sum(_bags(part, rarity).sum(0) for part in corpus.split(AT_ONCE)) / len(corpus)
        basis = torch.linalg.qr(images.T).Q
        inputs, targets = _bags(paired, rarity) - mean, (images @ basis)[owners]
        inverse = torch.linalg.inv(inputs @ inputs.T + RIDGE * torch.eye(len(inputs)))
        dual = inverse @ targets
        weight = inputs.T @ dual
        buffers = {"rarity": rarity, "weight": weight, "bias": -mean @ weight, "basis": basis}
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor.contiguous())

        # Predict each image from its captions as if it had been left out of the fit.
        left_out = targets.clone()
        for own in owners == torch.arange(len(images))[:, None]:
            left_out[own] -= torch.linalg.solve(inverse[own][:, own], dual[own])
        self.pair_cosine = float((unit(left_out) * targets).sum(1).mean())

    def coordinates(self, tokens: Tensor, text: Tensor | None) -> Tensor:
        return unit(_bags(tokens, self.rarity) @ self.weight + self.bias)


def _bags(tokens: Tensor, rarity: Tensor) -> Tensor:
    bags = rarity.new_zeros(len(tokens), len(rarity)).scatter_(1, tokens.long(), 1)
    bags[:, : UNK + 1] = 0
    return F.normalize(bags * rarity, dim=1)
