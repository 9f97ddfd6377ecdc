"""The backend for any model: its own `forward` and cache, on one image's captions at a time."""

from copy import copy, deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import SHARED, State
from fairseq_fsic.models.pretrained.backend import Adapter, Backend
from fairseq_fsic.models.pretrained.tower import ImagePrompt

_IMAGES = f"images{SHARED}"
_REPLACING = ("DynamicLayer", "DynamicSlidingWindowLayer")


class _Image(NamedTuple):
    request: ImagePrompt
    tokens: Tensor  # [R, D]
    cache: Any = None  # with a row for each of its captions
    rows: int = 0
    offset: Tensor | None = None  # of the text's positions, which Qwen's models keep on themselves


class Reference(Backend):
    def begin(self, adapter: Adapter, images: Images) -> State:
        """Nothing runs yet: the first tokens are read together with the prompt."""
        each = [
            _Image(request, tokens) if request else self._made_up(tokens)
            for request, tokens in self.each_image(images)
        ]
        rows = torch.arange(len(each), device=images.features.device)
        shared: Any = each
        return {
            "image": rows,
            "row": rows * 0,
            "ids": rows.new_zeros(len(rows), 0),
            _IMAGES: shared,
        }

    def forward(self, adapter: Adapter, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        ids, steps = torch.cat([state["ids"], self.reads[tokens]], 1), tokens.size(1)
        each: Any = list(state[_IMAGES])
        row, order, logits = torch.empty_like(state["row"]), state["image"].argsort(stable=True), []
        numbers, counts = state["image"].unique(return_counts=True)
        with self.frozen.adapted(adapter):
            for number, rows in zip(numbers.tolist(), order.split(counts.tolist()), strict=True):
                found, each[number] = self._run(each[number], ids[rows], steps, state["row"][rows])
                logits.append(found[..., self.writes])
                row[rows] = torch.arange(len(rows), device=row.device)
        return torch.cat(logits)[order.argsort()], state | {"row": row, "ids": ids, _IMAGES: each}

    def _run(self, image: _Image, ids: Tensor, steps: int, rows: Tensor) -> tuple[Tensor, _Image]:
        """The logits of the last steps. With gradients there is no cache, and all is read anew."""
        model, caching = self.frozen.model, not torch.is_grad_enabled()
        if caching and image.cache is not None:
            cache = _forked(image.cache)
            if rows.tolist() != list(range(image.rows)):
                cache.reorder_cache(rows)
            inputs = {"input_ids": ids[:, -steps:], "cache": cache}
            if image.offset is not None:
                model.base_model.rope_deltas = image.offset
        else:
            inputs = image.request.inputs(image.tokens, ids)
        found = model(**inputs, use_cache=caching, logits_to_keep=steps)
        offset = getattr(model.base_model, "rope_deltas", None)
        after = image._replace(
            cache=found.cache, rows=len(ids), offset=offset if offset is None else offset[:1]
        )
        return found.logits[:, -steps:], after

    def _made_up(self, tokens: Tensor) -> _Image:
        """A pseudo feature takes the places of a blank image's tokens."""
        return _Image(self.blank, tokens[torch.arange(len(self.blank.tokens)) % len(tokens)])


def _forked(cache: Any) -> Any:
    """A state is never changed in place. Attention layers replace their tensors, and share them."""
    forked = copy(cache)
    forked.layers = [
        copy(layer) if type(layer).__name__ in _REPLACING else deepcopy(layer)
        for layer in cache.layers
    ]
    return forked
