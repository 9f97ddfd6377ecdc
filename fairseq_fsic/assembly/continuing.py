"""Starting from an earlier run's weights, although the data and its vocabulary have grown."""

from collections.abc import Callable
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
Adopt = Callable[[Weights, Weights], Weights]  # from the earlier and the fresh weights


def continuing(checkpoint: Path, settings: dict[str, Any], ours: ModelIO) -> Adopt:
    """The members are taken over. What is fitted comes from the new data."""
    theirs = ModelIO.parse(read_checkpoint(checkpoint)["task_state"])
    other = InputError(
        f"cannot continue from {checkpoint}: it has another encoder, --recipe, --arch or sizes"
    )
    pretrained = [io.vocabulary.kind == "pretrained" for io in (theirs, ours)]
    if (theirs.encoder, theirs.feature_size) != (ours.encoder, ours.feature_size) or len(
        {*pretrained}
    ) > 1:
        raise other
    grown = theirs.vocabulary.symbols != ours.vocabulary.symbols
    axes = _token_axes(settings, ours.feature_size) if grown else {}
    spellings = spell(ours.vocabulary, theirs.vocabulary) if grown else []

    def adopt(earlier: Weights, fresh: Weights) -> Weights:
        for name in fresh:
            if not name.startswith(("core.students.", "core.teachers.members.")):
                continue
            if (weight := earlier.get(name)) is None:
                raise other
            for axis in axes.get(name.replace("teachers.members", "students").split(".", 3)[3], ()):
                rows = weight.movedim(axis, 0)
                weight = torch.stack([rows[ids].mean(0) for ids in spellings]).movedim(0, axis)
            if weight.shape != fresh[name].shape:
                raise other
            fresh[name] = weight
        return fresh

    return adopt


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
