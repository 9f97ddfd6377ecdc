"""What the recurrent decoders share."""

import torch
from torch import Tensor, nn

from fairseq_fsic.kernels.products import one_gradient_product
from fairseq_fsic.models.batches import Packed
from fairseq_fsic.models.decoder import LayeredDecoder, Reader, State

EMBEDDING_STD = 0.5  # much smaller, and the image drowns the words


class RecurrentDecoder(LayeredDecoder):
    """A decoder given as one time step. Teacher forcing then never runs on padding."""

    dropout: nn.Dropout

    def embed(self, tokens: Tensor) -> Tensor:
        """Everything that depends on the token alone, and has no dropout: [...] -> [..., E]."""
        raise NotImplementedError

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        """[B, E] -> [B, H]"""
        raise NotImplementedError

    def hidden(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        outputs = []
        for embedded in self.embed(tokens).unbind(1):
            output, state = self.step(embedded, state)
            outputs.append(output)
        return self.dropout(torch.stack(outputs, 1)), state

    def reader(self, captions: Packed) -> Reader:
        steps = self.embed(captions.words).index_select(0, captions.word).split(captions.sizes)

        def read(state: State) -> Tensor:
            outputs, alive = [], len(captions.inputs)
            with one_gradient_product(self):
                for embedded in steps:
                    if len(embedded) < alive:
                        alive = len(embedded)
                        state = {name: tensor[:alive] for name, tensor in state.items()}
                    output, state = self.step(embedded, state)
                    outputs.append(output)
            return self.dropout(torch.cat(outputs))

        return read


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Gates of 4 widths give the usual LSTM; of 5, one with a maxout cell input."""
    width = cell.size(1)
    switches, proposal = gates.split([3 * width, gates.size(1) - 3 * width], 1)
    write, keep, emit = switches.sigmoid().chunk(3, 1)
    if proposal.size(1) == width:
        proposal = proposal.tanh()
    else:
        first, second = proposal.chunk(2, 1)
        proposal = first + (second - first).relu()  # `maximum` has a far slower gradient
    cell = torch.addcmul(keep * cell, write, proposal)
    return emit * cell.tanh(), cell


def word_embedding(vocabulary_size: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(vocabulary_size, width)
    nn.init.normal_(embedding.weight, std=EMBEDDING_STD)
    return embedding
