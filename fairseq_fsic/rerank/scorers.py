"""Scorers of candidate captions."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.models.batches import Images
from fairseq_fsic.rerank.ranker import Candidates
from fairseq_fsic.retrieval.memory import CiderWeights
from fairseq_fsic.retrieval.space import FeatureSpace
from fairseq_fsic.text.symbols import EOS, PAD
from fairseq_fsic.text.vocabulary import Vocabulary
from fairseq_fsic.text.words import content_words, word_f1


@dataclass(frozen=True)
class Retrieved:
    captions: CiderWeights
    vocabulary: Vocabulary  # in which the training captions are kept
    space: FeatureSpace
    count: int

    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        tokens = as_tokens(candidates, self.vocabulary).to(images.features.device)
        found = self.captions.cider_with_neighbours(
            tokens, self.space.directions(images), self.count
        )
        return _unpadded(found, candidates)


@dataclass(frozen=True)
class Consensus:
    captions: CiderWeights  # only for the n-grams' rarity
    vocabulary: Vocabulary

    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        tokens = as_tokens(candidates, self.vocabulary).to(images.features.device)
        votes = [torch.tensor([one.vote for one in image]) for image in candidates]
        weights = pad_sequence(votes, True).to(tokens.device)
        others = (weights.eq(1).sum(1, keepdim=True) - 1).clamp_min(1)
        return _unpadded(
            self.captions.cider_with_each_other(tokens, weights[:, None]) / others, candidates
        )


def as_tokens(candidates: Candidates, vocabulary: Vocabulary) -> Tensor:
    """[B, K, T], ended and padded."""
    spelled = vocabulary.encode_all([one.text for image in candidates for one in image])
    rows = pad_sequence([torch.tensor([*ids, EOS]) for ids in spelled], True, PAD)
    return pad_sequence(list(rows.split(list(map(len, candidates)))), True, PAD)


def _unpadded(scores: Tensor, candidates: Candidates) -> list[list[float]]:
    return [row[: len(image)] for row, image in zip(scores.tolist(), candidates, strict=True)]


def shared_words(images: Images, candidates: Candidates) -> list[list[float]]:
    """The mean Word F1 against the image's other candidates, which needs no training captions."""
    found = []
    for own in candidates:
        bags = [content_words(one.text) for one in own]
        others = max(1, sum(one.vote == 1 for one in own) - 1)
        found.append(
            [
                sum(own[j].vote * word_f1(bag, bags[j]) for j in range(len(own)) if j != i) / others
                for i, bag in enumerate(bags)
            ]
        )
    return found


def grounding(images: Images, candidates: Candidates) -> list[list[float]]:
    return [[one.grounding for one in own] for own in candidates]


def likelihood(images: Images, candidates: Candidates) -> list[list[float]]:
    """The log-probability, by which the paper's Confidence Reweighting goes."""
    return [[sum(one.log_probs) for one in own] for own in candidates]
