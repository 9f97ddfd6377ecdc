"""The interface between the method and a base decoder."""

from collections.abc import Callable

from torch import Tensor, nn

from fairseq_fsic.models.batches import Images, Packed

State = dict[str, Tensor]  # every tensor is batch-first and never changed in place
Reader = Callable[[State], Tensor]
# Ends the name of a tensor with a row for each image, which all its captions share. It is never
# reordered, so the state must also say which image each caption belongs to.
SHARED = ":shared"


def select(state: State, rows: Tensor) -> State:
    return {
        name: tensor if name.endswith(SHARED) else tensor.index_select(0, rows)
        for name, tensor in state.items()
    }


class Decoder(nn.Module):
    """A language model conditioned on image features. `start` and `forward` are all it needs."""

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        """The state before any token. Features are [B, R, D]; the mask is true on real regions."""
        raise NotImplementedError

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Read tokens [B, T]; return the next tokens' logits [B, T, V] and the state after them."""
        raise NotImplementedError

    def begin(self, images: Images) -> State:
        """`start`, for a decoder that also reads the images' requests."""
        return self.start(images.features, images.mask)

    def head(self) -> nn.Module | None:
        """The output layer that `reader` leaves out, if any. It must treat each row alone."""
        return None

    def reader(self, captions: Packed) -> Reader:
        """Teacher forcing, as a function from the start state to one row for each real token.

        The inner loop calls that function many times, so do here what ignores the state.
        """
        return lambda state: captions.tokens_of(self(captions.inputs, state)[0])

    def project(self, features: Tensor) -> Tensor:
        """The first part of `start`, which the paper counts as the encoder's last layer."""
        return features

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        """The rest of `start`."""
        return self.start(projected, mask)

    def read(self, images: Images, captions: Packed, projected: bool = False) -> Tensor:
        """One row for each real token: the input of `head`, or the logits if there is none."""
        state = self.start_projected(*images[:2]) if projected else self.begin(images)
        return self.reader(captions)(select(state, captions.image))


class LayeredDecoder(Decoder):
    """A decoder made of `projection`, `hidden` and `output`, which the losses run separately."""

    projection: nn.Module
    output: nn.Linear

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        raise NotImplementedError

    def hidden(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """As `forward`, short of the output layer: [B, T] -> [B, T, H]."""
        raise NotImplementedError

    def project(self, features: Tensor) -> Tensor:
        return self.projection(features)

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return self.start_projected(self.project(features), mask)

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, state = self.hidden(tokens, state)
        return self.output(hidden), state

    def head(self) -> nn.Linear:
        return self.output

    def reader(self, captions: Packed) -> Reader:
        return lambda state: captions.tokens_of(self.hidden(captions.inputs, state)[0])
