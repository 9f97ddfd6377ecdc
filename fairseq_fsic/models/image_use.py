"""Does a model use the image? Then its loss rises when the images are shuffled."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.data.batching import as_images, as_tensors
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.models.batches import pack
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.uncertainty import token_losses
from fairseq_fsic.text.symbols import EOS, PAD

AT_ONCE = 8  # images; a pretrained model keeps the keys of each one's prompt
MOST_PROMPTS = 16  # images of a split, as reading two prompts costs half as much as captioning
LEAST_GAP = 0.15  # nats a token; a model that writes one caption for all images has about 0.1


def first_references(data: PreparedData, split: Split, ids: list[int]) -> Tensor | None:
    firsts = [text for i in ids for text in split.entries[i].captions[:1]]
    targets = [torch.tensor([*tokens, EOS]) for tokens in data.encode(firsts)]
    return pad_sequence(targets, True, PAD) if targets else None


def shuffle_gaps(
    model: CaptionModel, data: PreparedData, split: Split, ids: list[int]
) -> list[float]:
    """For each token of these images' first references, the rise of the teachers' loss."""
    if data.has_requests:
        ids = [i for i in ids if i < MOST_PROMPTS]
    if len(ids) > AT_ONCE:
        parts = (ids[start : start + AT_ONCE] for start in range(0, len(ids), AT_ONCE))
        return [gap for part in parts for gap in shuffle_gaps(model, data, split, part)]
    references = first_references(data, split, ids)
    if references is None:
        return []
    order = np.random.default_rng(0).permutation(len(split.rows))
    other = np.roll(order, 1)[order.argsort()]  # one cycle, so that no image stays in its place
    captions = pack(references.to(model.device))
    right, wrong = (
        token_losses(
            model.ensemble(),
            model.for_decoding(as_images(as_tensors(data.images(rows))).to(model.device)),
            captions,
        )
        for rows in (split.rows[ids], split.rows[other[ids]])
    )
    return (wrong - right).tolist()
