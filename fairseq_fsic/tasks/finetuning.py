"""Starting from an earlier run's weights, although the data and its vocabulary have grown."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.models.checkpoint import read_stored
from fairseq_fsic.models.model_io import ModelIO, with_vocabulary
from fairseq_fsic.models.registry import architecture
from fairseq_fsic.text.symbols import UNK
from fairseq_fsic.text.vocabulary import Vocabulary

Weights = dict[str, Tensor]
_MEMBER = re.compile(r"^core\.(students|teachers\.members)\.\d+\.")


def continuing(path: Path, settings: dict[str, Any], ours: ModelIO, fresh: Weights) -> Weights:
    """The members of a checkpoint or an export. What is measured from the data stays `fresh`."""
    _, record, stored, _ = read_stored(path)
    # An export has only the teachers, so the students start from those.
    teachers = {name.replace("teachers.members", "students"): w for name, w in stored.items()}
    earlier = {f"core.{name}": weight for name, weight in (teachers | stored).items()}
    theirs = ModelIO.parse(with_vocabulary(record, ours.vocabulary))
    other = InputError(
        f"cannot continue from {path}: it has another encoder, --recipe, --arch or sizes"
    )
    members = [name for name in fresh if _MEMBER.match(name)]
    if (theirs.encoder, theirs.feature_size) != (ours.encoder, ours.feature_size):
        raise other
    if not earlier.keys() >= set(members):
        raise other
    grown = theirs.vocabulary.symbols != ours.vocabulary.symbols
    axes = _token_axes(settings, ours.feature_size) if grown else {}
    spellings = spell(ours.vocabulary, theirs.vocabulary) if grown else []
    weights = dict(fresh)
    for name in members:
        weight = earlier[name]
        for axis in axes.get(_MEMBER.sub("", name), ()):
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
