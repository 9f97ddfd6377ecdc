"""The teachers' loss on the references. If they use the image, it rises with a wrong one."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.data.batching import as_images, as_tensors
from fairseq_fsic.data.dataset import PreparedData, Split, as_batch_of_tokens
from fairseq_fsic.models.batches import Images, pack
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


def reference_losses(
    model: CaptionModel, data: PreparedData, split: Split, ids: list[int]
) -> list[float]:
    """For each token of all these images' references, the ensemble's loss in nats."""
    losses, ids = [], [i for i in ids if split.entries[i].captions]
    for start in range(0, len(ids), AT_ONCE):
        some = ids[start : start + AT_ONCE]
        references = [split.entries[i].captions for i in some]
        tokens = as_batch_of_tokens(data.encode([text for own in references for text in own]))
        owners = torch.tensor([n for n, own in enumerate(references) for _ in own])
        captions = pack(torch.from_numpy(tokens), owners.to(model.device), model.device)
        images = _as_seen(model, data, split.rows[some])
        losses += token_losses(model.ensemble(), images, captions).tolist()
    return losses


def _as_seen(model: CaptionModel, data: PreparedData, rows: np.ndarray) -> Images:
    return model.for_decoding(as_images(as_tensors(data.images(rows))).to(model.device))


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
        token_losses(model.ensemble(), _as_seen(model, data, rows), captions)
        for rows in (split.rows[ids], split.rows[other[ids]])
    )
    return (wrong - right).tolist()
