"""The paper's decoders as the inner loop reads them, in far fewer operations than autograd's."""

from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.kernels import products
from fairseq_fsic.kernels.unrolled import Attending, Loop, Lstm, Product, Timeline
from fairseq_fsic.models.attention import Att2in2, UpDown
from fairseq_fsic.models.batches import Packed
from fairseq_fsic.models.decoder import Decoder, Reader, State
from fairseq_fsic.models.nic_options import NicWithOptions


def frozen_reader(decoder: Decoder, captions: Packed) -> Reader:
    """As `decoder.reader`, for weights that need no gradient.

    Take each result's gradient before asking for the next.
    """
    kind = _LOOPS.get(type(decoder))
    if kind is None or (products.AVOID_MKL and captions.inputs.is_cpu):
        return decoder.reader(captions)
    return kind(decoder, captions).read


class _DecoderLoop(Loop):
    def __init__(self, decoder: Any, captions: Packed) -> None:
        self.decoder, self.width = decoder, decoder.from_input.in_features
        self.embedded = decoder.embed(captions.words).index_select(0, captions.word)
        self.time = Timeline(captions.sizes, self.embedded)

    def at_each_token(self, by_caption: Tensor) -> Tensor:
        return by_caption.index_select(0, self.time.caption)

    def read(self, state: State) -> Tensor:
        raise NotImplementedError


class _NicLoop(_DecoderLoop):
    def __init__(self, decoder: NicWithOptions, captions: Packed) -> None:
        super().__init__(decoder, captions)
        self.last = lstm = Lstm(self.time, self.width, self.embedded.size(1))
        self.parts = [Product(lstm.earlier, decoder.from_hidden.weight, lstm.into), lstm]

    def read(self, state: State) -> Tensor:
        embedded = self.embedded
        if self.decoder.keeps_image:
            embedded = embedded + self.at_each_token(state["image"])
        output = self(embedded, state["hidden"], state["cell"])
        if self.decoder.shortcut:
            output = output + self.at_each_token(state["shortcut"])
        return self.decoder.dropout(output)

    def begin(self, *inputs: Tensor) -> None:
        lstm, start = self.last, slice(self.time.captions)
        lstm.gates[:], lstm.hidden[start], lstm.cell[start] = inputs

    def end(self) -> tuple[Tensor, ...]:
        lstm, start = self.last, slice(self.time.captions)
        return lstm.to_gates, lstm.to_hidden[start], lstm.to_cell[start]


class _Att2in2Loop(_DecoderLoop):
    def __init__(self, decoder: Att2in2, captions: Packed) -> None:
        super().__init__(decoder, captions)
        time, width, attention = self.time, self.width, decoder.attention
        # One product gives the gates and, in more columns, the attention's query.
        self.last = lstm = Lstm(time, width, 5 * width, more=width)
        from_hidden = torch.cat([decoder.from_hidden.weight, attention.query.weight])
        self.embedded = torch.cat([self.embedded, time.buffer(width)], 1)
        query, cell_input = slice(5 * width, None), slice(3 * width, 5 * width)
        self.attending = Attending(
            time, attention.score.weight, lstm.gates[:, query], lstm.to_gates[:, query]
        )
        into_cell = time.steps(lstm.gates[:, cell_input], lstm.to_gates[:, cell_input])
        self.parts = [
            Product(lstm.earlier, from_hidden, lstm.into),
            self.attending,
            Product(self.attending.out, decoder.from_image.weight, into_cell),
            lstm,
        ]

    def read(self, state: State) -> Tensor:
        return self.decoder.dropout(self(state["regions"], state["keys"], state.get("padding")))

    def begin(self, *inputs: Any) -> None:
        self.last.gates.copy_(self.embedded)
        self.attending.begin(*inputs)

    def end(self) -> tuple[Tensor | None, ...]:
        return *self.attending.end(), None


class _UpDownLoop(_DecoderLoop):
    def __init__(self, decoder: UpDown, captions: Packed) -> None:
        super().__init__(decoder, captions)
        time, width, attention = self.time, self.width, decoder.attention
        self.look = look = Lstm(time, width, 4 * width)
        # One product gives the second LSTM's gates and, in more columns, the attention's query.
        self.last = say = Lstm(time, width, 4 * width, more=width)
        self.bias = torch.cat([decoder.language.bias, decoder.language.bias.new_zeros(width)])
        gates, query = slice(4 * width), slice(4 * width, None)
        self.attending = Attending(
            time, attention.score.weight, say.gates[:, query], say.to_gates[:, query]
        )
        into_say = time.steps(say.gates[:, gates], say.to_gates[:, gates])
        look_from_say, look_from_look = decoder.from_hidden.weight.split(width, 1)
        say_from_image, say_from_look, say_from_say = decoder.language.weight.split(width, 1)
        self.parts = [
            Product(say.earlier, look_from_say, look.into),
            Product(look.earlier, look_from_look, look.into),
            look,
            Product(look.out, torch.cat([say_from_look, attention.query.weight]), say.into),
            self.attending,
            Product(self.attending.out, say_from_image, into_say),
            Product(say.earlier, say_from_say, into_say),
            say,
        ]

    def read(self, state: State) -> Tensor:
        embedded = self.embedded + self.at_each_token(state["image"])
        output = self(embedded, state["regions"], state["keys"], state.get("padding"))
        return self.decoder.dropout(output)

    def begin(self, *inputs: Any) -> None:
        embedded, *regions = inputs
        self.look.gates.copy_(embedded)
        self.last.gates.copy_(self.bias)
        self.attending.begin(*regions)

    def end(self) -> tuple[Tensor | None, ...]:
        return self.look.to_gates, *self.attending.end(), None


_LOOPS: dict[type, type[_DecoderLoop]] = {
    NicWithOptions: _NicLoop,
    Att2in2: _Att2in2Loop,
    UpDown: _UpDownLoop,
}
