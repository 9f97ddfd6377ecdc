"""From a picture to what the language model is given: the prompt and the tower's output."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.common.allocator import keep_few_kernels
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Context, context_value
from fairseq_fsic.data.cache import Cache, Tensors
from fairseq_fsic.kernels import int8
from fairseq_fsic.kernels.devices import (
    TURN,
    default_device,
    dtype_for,
    fills_gpu,
    in_halves,
)
from fairseq_fsic.models.pretrained.frozen import (
    FrozenModel,
    frozen_model,
    has_our_blocks,
    takes_int8,
)
from fairseq_fsic.models.pretrained.loading import USUAL_RESOLUTION
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.readers.images import Picture, load_image

# An image's tensors, as the cache keeps them, are named by these prefixes.
ALONG, GIVEN, SEEN = "along.", "given.", "seen."  # one for each token; other inputs; the tower's
_TOKENS, _INNER = f"{SEEN}pooler_output", ("last_hidden_state", "hidden_states", "attentions")
GPU_BATCH = 32  # images


@dataclass(frozen=True, eq=False)
class ImagePrompt:
    image: Tensors  # up to the image's last token, so the same under any prompt
    rest: Tensor  # the prompt's ids after that, but for the last, which starts the caption
    facts: str = ""  # the values of its context

    @cached_property
    def ids(self) -> Tensor:
        return torch.cat([self.image[f"{ALONG}input_ids"][0], self.rest])

    @cached_property
    def tokens(self) -> Tensor:
        """[R, D], in the language model's own space."""
        return torch.cat([self.image[name].flatten(0, -2) for name in self._token_names])

    def inputs(self, tokens: Tensor, following: Tensor) -> dict[str, Any]:
        """The arguments of `forward` for the prompt, with these image tokens, and ids [B, T]."""
        count, device = len(following), tokens.device
        image = {name: tensor.to(device) for name, tensor in self.image.items()}
        parts = tokens.split([image[name].shape[:-1].numel() for name in self._token_names])
        image |= {
            n: part.view_as(image[n]) for n, part in zip(self._token_names, parts, strict=True)
        }
        image = {n: t.to(tokens.dtype) if t.is_floating_point() else t for n, t in image.items()}
        ids = torch.cat([self.ids.to(device).expand(count, -1), following], 1)
        inputs = _repeated(_nested(image, GIVEN), count)
        for name, along in _nested(image, ALONG).items():
            inputs[name] = F.pad(along, (0, ids.size(1) - along.size(1))).expand(count, -1)
        seen = import_module("transformers.modeling_outputs").BaseModelOutputWithPooling()
        for name, value in _repeated(_nested(image, SEEN), count).items():
            seen[name] = value
        return inputs | {"input_ids": ids, "mm_encoder_outputs": {"image": seen}}

    @property
    def _token_names(self) -> list[str]:
        return sorted(name for name in self.image if name.startswith(_TOKENS))


class Tower:
    """It takes one image at a time, so that an image's tokens do not depend on the batch.

    Only a GPU that is to be filled gets several, of a family whose inputs can be stacked.
    """

    def __init__(
        self, vocabulary: PretrainedVocabulary, device: str | None, precision: str
    ) -> None:
        keep_few_kernels()
        self.vocabulary, self.device = vocabulary, default_device(device)
        self.dtype = dtype_for(precision, self.device)
        self.int8 = takes_int8(vocabulary.spec.source) and int8.pays(precision, self.device)
        stacks = fills_gpu(precision, self.device) and has_our_blocks(vocabulary.spec.source)
        self.batch_size = GPU_BATCH if stacks else 1

    def __call__(self, picture: Picture, context: Context | None = None) -> ImagePrompt:
        return self.request(next(self.see([self.load(picture)])), context)

    def cache_in(self, homes: Sequence[Path]) -> Cache:
        """Exact tokens serve a tower in 8 bits as well."""
        exact = [self.vocabulary.spec.source.revision, self.vocabulary.options, False, self.dtype]
        networks = [[*exact, "int8"], exact] if self.int8 else [exact]
        return Cache(homes, *map(digest_of, networks))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "frozen"}

    @cached_property
    def frozen(self) -> FrozenModel:
        return frozen_model(self.vocabulary.spec.source, self.device, self.dtype, self.int8)

    def request(self, image: Tensors, context: Context | None = None) -> ImagePrompt:
        context = {} if context is None else context
        ids = _asked(self.vocabulary, self.vocabulary.question(context))
        facts = (context_value(context, column) for column in self.vocabulary.spec.columns)
        return ImagePrompt(image, ids[self._image_end(ids) : -1], "\n".join(facts))

    def see(self, loaded: Iterable[Image.Image]) -> Iterator[Tensors]:
        options = self.vocabulary.one_resize if self.int8 else {}  # it differs less than 8 bits do
        inputs = (self.vocabulary.inputs(image, None, **options) for image in loaded)
        while batch := list(islice(inputs, self.batch_size)):
            for _, alike in groupby(batch, lambda one: one["pixel_values"].shape):
                yield from in_halves(self._seen, list(alike))

    @torch.no_grad()
    def _seen(self, batch: list[Any]) -> list[Tensors]:
        with TURN:
            encode = self.frozen.image_features
            names = batch[0].keys() & inspect.signature(encode).parameters
            stacked = {name: torch.cat([one[name] for one in batch]) for name in names}
            taken = {
                name: value.to(self.device, self.dtype if value.is_floating_point() else None)
                for name, value in stacked.items()
            }
            found = encode(**taken, return_dict=True)
        output = {name: found[name] for name in found if name not in _INNER}
        if len(batch) == 1:
            return [self.with_output(batch[0], output)]
        tokens = output["pooler_output"]
        each = len(tokens) // len(batch)
        return [
            self.with_output(inputs, {"pooler_output": tokens[i * each : (i + 1) * each]})
            for i, inputs in enumerate(batch)
        ]

    def with_output(self, inputs: Any, output: dict[str, Any]) -> Tensors:
        ids, image = inputs["input_ids"], {}
        for name, value in inputs.items():
            if name != "attention_mask" and not name.startswith("pixel_"):
                along = value.shape == ids.shape
                image[(ALONG if along else GIVEN) + name] = (
                    value[:, : self._image_end(ids[0])] if along else value
                )
        image |= {name: _stored(tensor) for name, tensor in _flat(SEEN[:-1], output)}
        return {name: tensor.cpu().contiguous().clone() for name, tensor in image.items()}

    def load(self, picture: Picture) -> Image.Image:
        """The part of the work that other threads can do ahead."""
        return load_image(picture, 2 * (self.vocabulary.spec.resolution or USUAL_RESOLUTION))

    def _image_end(self, ids: Tensor) -> int:
        return int(ids.eq(self.vocabulary.image_token).nonzero()[-1]) + 1


@lru_cache(maxsize=4096)
def _asked(vocabulary: PretrainedVocabulary, question: str) -> Tensor:
    """The ids of a question about a blank image. What follows the image is the same for any."""
    return vocabulary.without_picture(question)["input_ids"][0]


def _stored(tensor: Tensor) -> Tensor:
    """In half the space, unless that cannot hold it."""
    half = tensor.half() if tensor.is_floating_point() else tensor
    return half if half.isfinite().all() else tensor


def _flat(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    """Nested dictionaries and lists by dotted names. A list's numbers sort as text."""
    if isinstance(value, Tensor):
        yield name, value
    elif value is not None:
        parts = (
            value.items()
            if isinstance(value, dict)
            else ((f"{i:04}", v) for i, v in enumerate(value))
        )
        for key, part in parts:
            yield from _flat(f"{name}.{key}", part)


def _nested(flat: Tensors, prefix: str) -> Any:
    """The inverse of `_flat`, for the names with this prefix."""
    keys = sorted(
        {name[len(prefix) :].partition(".")[0] for name in flat if name.startswith(prefix)}
    )
    parts = {
        k: flat[prefix + k] if prefix + k in flat else _nested(flat, f"{prefix}{k}.") for k in keys
    }
    return list(parts.values()) if keys and keys[0].isdigit() else parts


def _repeated(value: Any, count: int) -> Any:
    """For a batch with so many copies of the image. The innermost list runs over images."""
    if isinstance(value, dict):
        return {name: _repeated(part, count) for name, part in value.items()}
    if isinstance(value, Tensor):
        return torch.cat([value] * count)
    return value * count if isinstance(value[0], Tensor) else [_repeated(v, count) for v in value]
