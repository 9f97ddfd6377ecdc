"""The fast backend: all the captions of an image attend to one copy of its prompt."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.core.batches import Images, Packed
from fairseq_fsic.core.decoder import SHARED, State
from fairseq_fsic.decoders.transformer import Layout, layout_of
from fairseq_fsic.encoders.hub import quiet_transformers
from fairseq_fsic.hardware.products import Linear
from fairseq_fsic.vlm import attention
from fairseq_fsic.vlm.attention import Seating, over_captions, over_prefix
from fairseq_fsic.vlm.backend import Adapter, Backend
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
        self.head = Linear(output.size(1), len(output), bias=False, device="meta")
        self.head.weight = nn.Parameter(output, requires_grad=False)
        self.embed = self.frozen.body.get_input_embeddings()

    def begin(self, adapter: Adapter, images: Images) -> State:
        prefixes = [self._embedded(*image) for image in self.each_image(images)]
        real = pad_sequence([one.new_ones(len(one), dtype=torch.bool) for one in prefixes], True)
        state = {"image": torch.arange(len(real), device=real.device), "real": real}

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            state[f"prefix{layer}{SHARED}"] = kept = memory.permute(0, 2, 3, 1, 4).contiguous()
            state[f"past{layer}"] = kept[..., :0, :]
            return over_prefix(query, memory, real)

        self._run(adapter, pad_sequence(prefixes, True), real.cumsum(1) - 1, attend)
        return state

    def forward(self, adapter: Adapter, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        whole = Layout(lambda x: x.unflatten(0, tokens.shape), lambda x: x.flatten(0, 1))
        rows, state = self._hidden(adapter, tokens, state, whole)
        return whole.pad(self.head(rows)), state

    def read(self, adapter: Adapter, captions: Packed, state: State) -> Tensor:
        return self._hidden(adapter, captions.inputs, state, layout_of(captions))[0]

    def _embedded(self, request: Request | None, tokens: Tensor) -> Tensor:
        ids = self.vocabulary.blank["input_ids"][0, :-1] if request is None else request.ids
        places = ids.eq(self.vocabulary.image_token).nonzero()[:, 0]
        embedded = self.embed(ids.to(tokens.device))
        if request is None:  # a pseudo feature may have any number of tokens
            return torch.cat([embedded[: places[0]], tokens, embedded[places[-1] + 1 :]])
        return embedded.index_copy(0, places.to(tokens.device), tokens)

    def _hidden(
        self, adapter: Adapter, tokens: Tensor, state: State, layout: Layout
    ) -> tuple[Tensor, State]:
        """The layers see one long row of tokens, which `layout` regroups for attention."""
        after, seating = dict(state), Seating(state["image"], len(state[f"prefix0{SHARED}"]))
        steps = torch.arange(tokens.size(1), device=tokens.device) + state["past0"].size(3)
        positions = state["real"].sum(1, keepdim=True) + steps

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            latest = layout.pad(memory[0]).permute(0, 2, 3, 1, 4)
            own = after[f"past{layer}"] = torch.cat([state[f"past{layer}"], latest], 3)
            prefix = state[f"prefix{layer}{SHARED}"]
            mixed = over_captions(layout.pad(query[0]), own, prefix, state["real"], seating)
            return layout.unpad(mixed)[None]

        embedded = self.embed(self.reads[layout.unpad(tokens)])
        return self._run(adapter, embedded[None], layout.unpad(positions)[None], attend)[0], after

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
