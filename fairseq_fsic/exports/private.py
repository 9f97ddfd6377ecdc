"""A model without its training captions."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.models.checkpoint import Saved
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.registry import LOOKUP
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.retrieval.pooled import PooledCaptions, consensus_weight, rare_tokens
from fairseq_fsic.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

_SECOND = "second.model."


def without_captions(saved: Saved, data: "PreparedData | None" = None) -> Saved:
    """The memory gives way to pooled counts, and the vocabulary loses its rare words.

    `data` is needed only for a model that has neither a memory nor a record of its rare words.
    """
    if saved.settings["_name"] == LOOKUP:
        raise InputError(
            "a lookup model is nothing but its training captions, so anyone who has its export "
            "can read them. If that is fine, add --with-captions"
        )
    settings, interface = dict(saved.settings), saved.interface
    weights = {n: w for n, w in saved.weights.items() if not n.startswith(("memory.", _SECOND))}
    if len(weights.get("familiarity.captions", ())):  # single captions' embeddings
        weights = {n: w for n, w in weights.items() if not n.startswith("familiarity.")}
    if memory := _memory_of(saved):
        weights |= PooledCaptions.of(memory).state_dict(prefix="pooled.")
        consensus = consensus_weight(settings.get("rerank_consensus", 0))
        settings |= {"pooled": True, "rerank_consensus": consensus}
    vocabulary = _common_words(saved, memory, data)
    second = None
    if interface.second and settings["rerank"] != "none":  # only reranking asks it
        own = {n[len(_SECOND) :]: w for n, w in saved.weights.items() if n.startswith(_SECOND)}
        inner = Saved(interface.second["model"], ModelIO.parse(interface.second), own)
        inner = without_captions(inner, data)
        weights |= {_SECOND + name: weight for name, weight in inner.weights.items()}
        second = inner.interface.record() | {"model": inner.settings}
    forms = {field: form.without_rare_words() for field, form in interface.forms.items()}
    interface = replace(interface, vocabulary=vocabulary, second=second, rare=(), forms=forms)
    return Saved(settings, interface, weights)


def _memory_of(saved: Saved) -> CaptionMemory | None:
    if "memory.tokens" not in saved.weights:
        return None
    holder = torch.nn.ModuleDict({"memory": (memory := CaptionMemory())})
    holder.load_state_dict(saved.weights, strict=False)
    return memory


def _common_words(
    saved: Saved, memory: CaptionMemory | None, data: "PreparedData | None"
) -> Vocabulary:
    vocabulary, rare = saved.interface.vocabulary, saved.interface.rare
    if not vocabulary.learned:
        return vocabulary
    if rare is not None:
        return vocabulary.without(rare)
    if data and data.own_vocabulary.symbols == vocabulary.symbols:
        from fairseq_fsic.data.batching import fit_parts
        from fairseq_fsic.data.sample import SampleSettings

        _, tokens, _, owners, _ = fit_parts(data, SampleSettings(), "predicted").sample
    elif memory:
        tokens, owners = memory.tokens, memory.owners
    else:
        raise InputError(
            "this model does not record which words of its vocabulary are rare, such as names. "
            "Give its data set with --data, or keep them with --with-captions"
        )
    return vocabulary.without(rare_tokens(tokens, owners, len(vocabulary)))
