"""The fast backend: all the captions of an image attend to one copy of its prompt."""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.common.allocator import return_freed_memory
from fairseq_fsic.models.batches import Images, Packed
from fairseq_fsic.models.decoder import SHARED, State
from fairseq_fsic.models.pretrained.attention import PREFIX, Continuations, Seating, Trees
from fairseq_fsic.models.pretrained.backend import Adapter, Backend
from fairseq_fsic.models.pretrained.cache import KeyValueCache
from fairseq_fsic.models.pretrained.layers import Layers
from fairseq_fsic.models.pretrained.tower import ImagePrompt, Tower
from fairseq_fsic.models.transformer import Layout, layout_of

# The tests show it equal to the reference backend for each of these models and language models.
EQUAL_FOR = {
    ("idefics3", "llama"),
    ("smolvlm", "llama"),
    ("llava", "llama"),
    ("llava", "mistral"),
    ("llava", "qwen2"),
    ("internvl", "qwen2"),
}
_CACHE = f"cache{SHARED}"


def suits(config: Any) -> bool:
    text = config.get_text_config()
    known = (config.model_type, text.model_type) in EQUAL_FOR
    return known and not getattr(text, "sliding_window", None)


class SharedPrefix(Backend):
    head: nn.Module

    def __init__(self, tower: Tower) -> None:
        super().__init__(tower)
        self.layers = Layers(self.frozen)
        self.head = _Head(self.frozen.model.get_output_embeddings(), self.writes)
        self.embed = self.frozen.body.get_input_embeddings()
        return_freed_memory()

    def begin(self, adapter: Adapter, images: Images) -> State:
        x, image, positions, _ = self._prefixes(images)
        rows = torch.arange(len(images.features), device=x.device)
        trees = Trees(Seating(image, len(rows)), positions, torch.full_like(image, PREFIX))
        read = rows.new_zeros(len(rows), 0)
        state = {"image": rows, "place": rows, "real": trees.real, "read": read}

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            mixed, by_image = trees.attend(query, memory)
            state[f"prefix{layer}{SHARED}"] = by_image.contiguous()
            return mixed

        self.layers(adapter, x, positions, attend)
        return state

    def read_whole(self, adapter: Adapter, images: Images, captions: Packed) -> Tensor:
        """In one pass for the prompts and the captions."""
        x, image, positions, lengths = self._prefixes(images)
        steps, count = captions.inputs.size(1), len(x)
        row, step = captions.positions // steps, captions.positions % steps
        owner = captions.image[row]
        branches = torch.cat([torch.full_like(image, PREFIX), PREFIX + 1 + row])
        positions = torch.cat([positions, lengths[owner] + step])
        trees = Trees(Seating(torch.cat([image, owner]), len(lengths)), positions, branches)
        x = torch.cat([x, self.embed(self.reads[captions.tokens_of(captions.inputs)])])
        return self.layers(adapter, x, positions, lambda _, *given: trees.attend(*given)[0])[count:]

    def forward(self, adapter: Adapter, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        if not torch.is_grad_enabled():
            return self._step(adapter, tokens, state)
        # The cache carries no gradient, so all is read anew.
        read = torch.cat([state["read"], tokens], 1)
        hidden = self._hidden(adapter, read, state, _whole(read)).unflatten(0, read.shape)
        after = {name: value for name, value in state.items() if name != _CACHE}
        return self.head(hidden[:, -tokens.size(1) :]), after | {"read": read}

    def _step(self, adapter: Adapter, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """The rows run in the order of their places in the cache."""
        read, steps = torch.cat([state["read"], tokens], 1), tokens.size(1)
        cache: Any = state.get(_CACHE)
        if cache is None or cache.length != state["read"].size(1):  # another state has taken it
            cache, tokens = KeyValueCache(len(self.frozen.body.layers)), read
        places = cache.seat(state["place"], tokens.size(1))
        order = places.argsort()
        seated = state | {name: state[name][order] for name in ("image", "real")}
        hidden = self._hidden(adapter, tokens[order], seated, _whole(tokens), cache)
        logits = self.head(hidden.unflatten(0, tokens.shape)[places, -steps:])
        return logits, state | {"read": read, "place": places, _CACHE: cache}

    def read(self, adapter: Adapter, captions: Packed, state: State) -> Tensor:
        return self._hidden(adapter, captions.inputs, state, layout_of(captions))

    def _prefixes(self, images: Images) -> tuple[Tensor, ...]:
        """Their tokens in a row [N, D], each one's image and position [N], and their lengths."""
        each = [self._embedded(*image) for image in self.each_image(images)]
        lengths = torch.tensor(list(map(len, each)))
        image, positions = (torch.arange(int(lengths.max())) < lengths[:, None]).nonzero().T
        return torch.cat(each), *(one.to(each[0].device) for one in (image, positions, lengths))

    def _embedded(self, request: ImagePrompt | None, tokens: Tensor) -> Tensor:
        ids = self.vocabulary.blank["input_ids"][0, :-1] if request is None else request.ids
        places = ids.eq(self.vocabulary.image_token).nonzero()[:, 0]
        embedded = self.embed(ids.to(tokens.device))
        if request is None:  # a pseudo feature may have any number of tokens
            return torch.cat([embedded[: places[0]], tokens, embedded[places[-1] + 1 :]])
        return embedded.index_copy(0, places.to(tokens.device), tokens)

    def _hidden(
        self,
        adapter: Adapter,
        tokens: Tensor,
        state: State,
        layout: Layout,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """The layers see one long row of tokens, which `layout` regroups for attention."""
        seating = Seating(state["image"], state[f"prefix0{SHARED}"].size(1))
        end, room = (cache.length, cache.room) if cache else (tokens.size(1), tokens.size(1))
        steps = torch.arange(end - tokens.size(1), end, device=tokens.device)
        positions = state["real"].sum(1, keepdim=True) + steps
        captions = Continuations(seating, state["real"], steps, room, self.frozen.dtype)

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            latest = layout.pad(memory).permute(2, 0, 3, 1, 4)
            own = cache.extended(layer, latest) if cache else latest
            prefix = state[f"prefix{layer}{SHARED}"]
            return layout.unpad(captions.attend(layout.pad(query), own, prefix))

        embedded = self.embed(self.reads[layout.unpad(tokens)])
        return self.layers(adapter, embedded, layout.unpad(positions), attend)


class _Head(nn.Module):
    """The model's own output layer, with its logits in the order of our ids."""

    def __init__(self, output: nn.Module, writes: Tensor) -> None:
        super().__init__()
        self.output, self.writes, self.out_features = output, writes, len(writes)

    def forward(self, hidden: Tensor) -> Tensor:
        logits = self.output(hidden)
        return logits.gather(-1, self.writes.expand(*logits.shape[:-1], -1))


def _whole(tokens: Tensor) -> Layout:
    return Layout(lambda x: x.unflatten(0, tokens.shape), lambda x: x.flatten(0, 1))
