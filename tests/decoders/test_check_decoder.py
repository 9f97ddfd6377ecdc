import pytest
import torch

from examples.gru_decoder import Gru, GruSettings
from fairseq_fsic import register_decoder
from fairseq_fsic.testing import DecoderError, check_decoder
from tests import tiny


@pytest.mark.parametrize("arch", [*tiny.ARCHS, Gru])
def test_every_decoder_passes(arch):
    check_decoder(arch)


def test_settings_reach_the_decoder():
    check_decoder("fsic_nic", cell="tanh", image_input="all")
    check_decoder("fsic_nic", image_shortcut="on", embeddings="tied")
    check_decoder("gru", gru_layers=2)
    with pytest.raises(ValueError, match="--heads"):
        check_decoder("fsic_transformer", heads=3)


class LastLogitsOnly(Gru):
    def forward(self, tokens, state):
        logits, state = super().forward(tokens, state)
        return logits[:, -1], state


class LayersFirst(Gru):
    def start(self, features, mask):
        return super().start(features, mask) | {"extra": torch.zeros(1, len(features))}


class InPlace(Gru):
    def forward(self, tokens, state):
        logits, after = super().forward(tokens, state)
        state.update(after)
        return logits, state


class InPlaceInAList(Gru):
    def start(self, features, mask):
        return super().start(features, mask) | {"seen:shared": [torch.zeros(1)]}

    def forward(self, tokens, state):
        state["seen:shared"][0] += 1
        logits, after = super().forward(tokens, state)
        return logits, state | after


class AlwaysDropout(Gru):
    def start(self, features, mask):
        return super().start(torch.nn.functional.dropout(features), mask)


class SeesAhead(Gru):
    def forward(self, tokens, state):
        logits, state = super().forward(tokens, state)
        return logits + logits.mean(1, keepdim=True), state


class Forgets(Gru):
    def forward(self, tokens, state):
        return super().forward(tokens, state)[0], state


class KeepsImageOnModule(Gru):
    def start(self, features, mask):
        self.seen = features[:, 0, :1, None].detach()
        return super().start(features, mask)

    def forward(self, tokens, state):
        logits, state = super().forward(tokens, state)
        return logits * self.seen, state


class IgnoresMask(Gru):
    def start(self, features, mask):
        return super().start(features, None)


class Detaches(Gru):
    def start(self, features, mask):
        return super().start(features.detach(), mask)


class WrongReader(Gru):
    def reader(self, captions):
        return lambda state: 2 * super(WrongReader, self).reader(captions)(state)


class ReaderSkipsAGradient(Gru):
    def reader(self, captions):
        read = super().reader(captions)
        return lambda state: read({name: tensor.detach() for name, tensor in state.items()})


class NormalisesImages(Gru):
    def __init__(self, *given):
        super().__init__(*given)
        self.image = torch.nn.Sequential(self.image, torch.nn.BatchNorm1d(8))


class NormalisesWords(Gru):
    def __init__(self, *given):
        super().__init__(*given)
        self.norm = torch.nn.BatchNorm1d(23)

    def forward(self, tokens, state):
        logits, state = super().forward(tokens, state)
        return self.norm(logits.mT).mT, state


class DividesByLength(Gru):
    def start(self, features, mask):
        return super().start(features / features.norm(dim=2, keepdim=True), mask)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (LastLogitsOnly, r"shapes: .*\[B, T, V\]"),
        (LayersFirst, "state: .*'extra'.*batch first"),
        (InPlace, "state: .*in place"),
        (InPlaceInAList, "state: .*in place"),
        (AlwaysDropout, "determinism: .*dropout"),
        (SeesAhead, "causality: .*later tokens"),
        (Forgets, "step by step: at position 1"),
        (KeepsImageOnModule, "reordering: .*on the module"),
        (IgnoresMask, "masking: "),
        (Detaches, "gradient: .*pseudo features"),
        (WrongReader, "fast paths: "),
        (ReaderSkipsAGradient, "loss gradients: .*image.weight"),
        (NormalisesImages, "training: .*single image.*LayerNorm"),
        (NormalisesWords, "training: norm.running_mean changes"),
        (DividesByLength, "training: .*not finite"),
    ],
)
def test_a_broken_decoder_gets_the_right_message(broken, message):
    with pytest.raises(DecoderError, match=f"^{message}"):
        check_decoder(broken(GruSettings(width=8), 23, 10))


def test_registration_refuses_mistakes():
    with pytest.raises(ValueError, match="already registered"):
        register_decoder("fsic_nic")(Gru)
    with pytest.raises(TypeError, match="must extend"):
        register_decoder("other")(torch.nn.GRU)
