"""The fast backend: all the captions of an image attend to one copy of its prompt."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.core.batches import Images, Packed
from fairseq_fsic.core.decoder import SHARED, State
from fairseq_fsic.decoders.transformer import Layout, layout_of
from fairseq_fsic.encoders.hub import quiet_transformers
from fairseq_fsic.hardware.int8 import Int8Linear
from fairseq_fsic.hardware.products import Linear
from fairseq_fsic.vlm import attention
from fairseq_fsic.vlm.attention import Seating, over_captions, over_prefix
from fairseq_fsic.vlm.backend import Adapter, Backend
from fairseq_fsic.vlm.cache import Cache
from fairseq_fsic.vlm.requests import Request, Tower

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
        quiet_transformers().AttentionInterface.register(attention.NAME, attention.attention)
        output = self.frozen.model.get_output_embeddings().weight[self.writes]
        head = Linear(output.size(1), len(output), bias=False, device="meta")
        head.weight = nn.Parameter(output, requires_grad=False)
        # In 8 bits, the gradient of all the unlikely tokens would round to zero.
        self.head = Int8Linear(head, exact_gradient=True) if self.frozen.int8 else head
        self.embed = self.frozen.body.get_input_embeddings()

    def begin(self, adapter: Adapter, images: Images) -> State:
        prefixes = [self._embedded(*image) for image in self.each_image(images)]
        real = pad_sequence([one.new_ones(len(one), dtype=torch.bool) for one in prefixes], True)
        rows = torch.arange(len(real), device=real.device)
        state = {"image": rows, "place": rows, "real": real, "read": rows.new_zeros(len(rows), 0)}

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            state[f"prefix{layer}{SHARED}"] = memory.permute(2, 0, 3, 1, 4).contiguous()
            return over_prefix(query, memory, real)

        self._run(adapter, pad_sequence(prefixes, True), real.cumsum(1) - 1, attend)
        return state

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
            cache, tokens = Cache(), read
        places = cache.seat(state["place"], tokens.size(1))
        order = places.argsort()
        seated = state | {name: state[name][order] for name in ("image", "real")}
        hidden = self._hidden(adapter, tokens[order], seated, _whole(tokens), cache)
        logits = self.head(hidden.unflatten(0, tokens.shape)[places, -steps:])
        return logits, state | {"read": read, "place": places, _CACHE: cache}

    def read(self, adapter: Adapter, captions: Packed, state: State) -> Tensor:
        return self._hidden(adapter, captions.inputs, state, layout_of(captions))

    def _embedded(self, request: Request | None, tokens: Tensor) -> Tensor:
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
        cache: Cache | None = None,
    ) -> Tensor:
        """The layers see one long row of tokens, which `layout` regroups for attention."""
        seating = Seating(state["image"], state[f"prefix0{SHARED}"].size(1))
        end = cache.length if cache else tokens.size(1)
        steps = torch.arange(end - tokens.size(1), end, device=tokens.device)
        positions = state["real"].sum(1, keepdim=True) + steps

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            latest = layout.pad(memory[0]).permute(2, 0, 3, 1, 4)
            own = cache.extended(layer, latest) if cache else latest
            prefix = state[f"prefix{layer}{SHARED}"]
            mixed = over_captions(layout.pad(query[0]), own, prefix, state["real"], seating)
            return layout.unpad(mixed)[None]

        embedded = self.embed(self.reads[layout.unpad(tokens)])
        return self._run(adapter, embedded[None], layout.unpad(positions)[None], attend)[0]

    def _run(
        self, adapter: Adapter, embedded: Tensor, positions: Tensor, attend: attention.Attend
    ) -> Tensor:
        """The last hidden states, [B, T, D] like `embedded`."""
        body = self.frozen.body
        with self.frozen.adapted(adapter):
            # Only for this call, as the reference backend may be using the same model.
            usual, body.config._attn_implementation = (
                body.config._attn_implementation,
                attention.NAME,
            )
            try:
                found = body(
                    inputs_embeds=embedded, position_ids=positions, use_cache=False, attend=attend
                )
            finally:
                body.config._attn_implementation = usual
        return found.last_hidden_state


def _whole(tokens: Tensor) -> Layout:
    return Layout(lambda x: x.unflatten(0, tokens.shape), lambda x: x.flatten(0, 1))
