"""Starting from an earlier run's weights, although the data and its vocabulary have grown."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.core.symbols import UNK
from fairseq_fsic.data.vocabulary import Vocabulary
from fairseq_fsic.decoders.registry import architecture
from fairseq_fsic.errors import InputError
from fairseq_fsic.storage.checkpoints import read_checkpoint
from fairseq_fsic.storage.model_io import ModelIO

Weights = dict[str, Tensor]


def continuing(
    checkpoint: Path, settings: dict[str, Any], ours: ModelIO, fresh: Weights
) -> Weights:
    """The members are taken over. What is fitted stays `fresh`, as it comes from the new data."""
    state = read_checkpoint(checkpoint)
    theirs = ModelIO.parse(state["task_state"])
    other = InputError(
        f"cannot continue from {checkpoint}: it has another encoder, --recipe, --arch or sizes"
    )
    members = [name for name in fresh if name.startswith(("core.students.", "core.teachers."))]
    if (theirs.encoder, theirs.feature_size) != (ours.encoder, ours.feature_size):
        raise other
    if not state["model"].keys() >= set(members):
        raise other
    grown = theirs.vocabulary.symbols != ours.vocabulary.symbols
    axes = _token_axes(settings, ours.feature_size) if grown else {}
    spellings = spell(ours.vocabulary, theirs.vocabulary) if grown else []
    weights = dict(fresh)
    for name in members:
        weight = state["model"][name]
        for axis in axes.get(name.replace("teachers.members", "students").split(".", 3)[3], ()):
            rows = weight.movedim(axis, 0)
            weight = torch.stack([rows[ids].mean(0) for ids in spellings]).movedim(0, axis)
        if weight.shape != fresh[name].shape:
            raise other
        weights[name] = weight
    return weights


def spell(new: Vocabulary, old: Vocabulary) -> list[list[int]]:
    """For each new token, the same old one, or the old ones that spell it."""
    known = {symbol: i for i, symbol in enumerate(old.symbols)}
    return [
        [known[symbol]] if symbol in known else old.encode(new.decode([i])) or [UNK]
        for i, symbol in enumerate(new.symbols)
    ]


def _token_axes(settings: dict[str, Any], feature_size: int) -> dict[str, list[int]]:
    """The axes of each weight that have an entry for each token, whoever wrote the decoder."""
    with torch.random.fork_rng(devices=[]):
        build = architecture(settings["_name"]).build
        small, large = (build(settings, size, feature_size).state_dict() for size in (8, 9))
    return {
        name: [axis for axis, size in enumerate(weight.shape) if size != large[name].size(axis)]
        for name, weight in small.items()
    }
