"""The one frozen model, which every student and teacher runs with its own adapter."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, cached_property, lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from fairseq_fsic.encoders.blocks import ACTIVATION, Block, pack_layers
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.kernels.devices import TURN
from fairseq_fsic.kernels.int8 import Int8Head, Int8Linear, Product, rounded_weight
from fairseq_fsic.kernels.products import use_fast_products
from fairseq_fsic.models.pretrained.loading import language_model_path, load_model, skeleton

LORA_SCALE = 2
_SIGLIP_TOWERS = ("idefics3", "smolvlm")  # their tiles are whole squares, so nothing is masked
CHECKPOINTED_WIDTH = 1536  # from which activations would outgrow the weights
INT8_WIDTH = 768  # of the towers of SmolVLM-256M and -500M; larger models have larger outliers


def has_our_blocks(source: ModelPlace) -> bool:
    config = skeleton(source).config
    return config.model_type in _SIGLIP_TOWERS and config.vision_config.hidden_act == ACTIVATION


def takes_int8(source: ModelPlace) -> bool:
    return (
        has_our_blocks(source) and skeleton(source).config.vision_config.hidden_size == INT8_WIDTH
    )


@cache
def adapted_layers(source: ModelPlace) -> dict[str, torch.Size]:
    """The language model's linear layers by their names in the whole model, with their shapes."""
    model = skeleton(source)
    layers = model.get_decoder().named_modules(prefix=language_model_path(model))
    return {name: layer.weight.shape for name, layer in layers if isinstance(layer, nn.Linear)}


def _joined_linear(parts: Sequence[Any]) -> nn.Module:
    joined, sizes = deepcopy(parts[0]), [len(part.weight) for part in parts]
    for name in ("weight", "bias"):
        if getattr(joined, name) is not None:
            whole = torch.cat([getattr(part, name) for part in parts])
            for owner, view in zip([joined, *parts], [whole, *whole.split(sizes)], strict=True):
                setattr(owner, name, nn.Parameter(view, requires_grad=False))
    return joined


class Adapted(nn.Module):
    """Computes what peft's layers do, in half the operations. Several are side by side."""

    def __init__(self, base: nn.Module, adapter: list[Tensor], places: list[int]) -> None:
        super().__init__()
        self.base, self.adapter, self.places = base, adapter, places

    @classmethod
    def joined(cls, *parts: Any) -> "Adapted":
        """For layers that read the same input. They keep working, on views of its weights."""
        join = Int8Linear.joined if isinstance(parts[0].base, Int8Linear) else _joined_linear
        base = join([part.base for part in parts])
        return cls(base, parts[0].adapter, [place for part in parts for place in part.places])

    @property
    def weight(self) -> Any:
        return self.base.weight  # some models ask a layer for its precision

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        y = self.base(rows)
        downs, ups = ([self.adapter[place + i] for place in self.places] for i in range(2))
        down, up = (torch.cat(downs), torch.block_diag(*ups)) if ups[1:] else (downs[0], ups[0])
        y.addmm_(F.linear(rows, down), up.T.to(y.dtype), alpha=LORA_SCALE)
        return y if x.dim() == 2 else y.unflatten(0, x.shape[:-1])


class FrozenModel:
    """Not a module, so that no member saves, copies or averages it."""

    def __init__(
        self, source: ModelPlace, device: torch.device, dtype: torch.dtype, int8: bool
    ) -> None:
        """With `int8`, the products of the tower, the body and the head are in 8 bits."""
        self.source, self.device, self.dtype, self.int8 = source, device, dtype, int8
        self.model = load_model(source, "auto" if int8 else dtype).to(device)  # as stored: no copy
        self.body = self.model.get_decoder()
        self._adapter: list[Tensor] = []
        for place, name in enumerate(adapted_layers(source)):
            layer = self.model.get_submodule(name)
            base = Int8Linear(Product.in_place_of(layer.weight, layer.bias)) if int8 else layer
            self.model.set_submodule(name, Adapted(base, self._adapter, [2 * place]))
        if int8:
            self.image_features  # noqa: B018 (it rounds the tower)
            head = self.model.get_output_embeddings().weight  # the embeddings may share it
            self.model.set_output_embeddings(Int8Head(Product(*rounded_weight(head))))
            for rest in self.model.to(dtype).state_dict(keep_vars=True).values():
                rest.data = rest.data.clone()  # so that the weights' file leaves the memory
        use_fast_products(self.model)
        self.is_wide = self.model.get_input_embeddings().embedding_dim >= CHECKPOINTED_WIDTH
        for layer in self.body.layers if self.is_wide else ():
            layer.forward = partial(self.checkpointed, layer.forward)

    def __deepcopy__(self, memo: object) -> "FrozenModel":
        return self

    @contextmanager
    def adapted(self, adapter: Sequence[Tensor]) -> Iterator[None]:
        """Within the block, the model has this adapter: an A and a B for each adapted layer."""
        with TURN:
            before = list(self._adapter)
            self._adapter[:] = (weight.to(self.dtype) for weight in adapter)
            try:
                yield
            finally:
                self._adapter[:] = before

    def checkpointed(self, forward: Callable[..., Any], *inputs: Any, **more: Any) -> Any:
        """A wide layer keeps only its input for the gradient, and runs again with its adapter."""
        if not (self.is_wide and torch.is_grad_enabled()):
            return forward(*inputs, **more)
        adapter = list(self._adapter)

        def again(*inputs: Any) -> Any:
            with self.adapted(adapter):
                return forward(*inputs, **more)

        return checkpoint(again, *inputs, use_reentrant=False, preserve_rng_state=False)

    @cached_property
    def image_features(self) -> Any:
        """The model's own function from pixels to image tokens, on quicker blocks if it can be."""
        config = self.model.config.vision_config
        if has_our_blocks(self.source):
            layers = self.model.model.vision_model.encoder.layers
            for i, layer in enumerate(layers):
                layers[i] = Block(
                    layer.state_dict(), config.num_attention_heads, config.layer_norm_eps
                )
            pack_layers(layers.requires_grad_(False), self.int8)
        return self.model.base_model.get_image_features


_IN_USE: WeakValueDictionary[object, FrozenModel] = WeakValueDictionary()


@lru_cache(maxsize=1)  # the latest stays loaded even while nothing uses it
def frozen_model(
    source: ModelPlace, device: torch.device, dtype: torch.dtype, int8: bool = False
) -> FrozenModel:
    device = torch.empty(0, device=device).device  # "cuda" is some "cuda:N"
    with TURN, torch.random.fork_rng(devices=[]):  # loaded or not, the random state stays
        key = (source, device, dtype, int8)
        found = _IN_USE[key] = _IN_USE.get(key) or FrozenModel(*key)
        return found
