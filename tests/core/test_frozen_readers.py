"""The inner loop's gradients that are written by hand, against autograd's."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_fsic.criterions import inner_loop
from fairseq_fsic.criterions.inner_loop import InversionSettings, refine
from fairseq_fsic.kernels import products
from fairseq_fsic.models.batches import Images, pack
from tests import tiny

MODELS = [
    ("fsic_nic", {}),
    ("fsic_nic", {"cell": "tanh", "image_input": "all"}),
    ("fsic_nic", {"image_shortcut": "on", "embeddings": "tied"}),
    ("fsic_att2in2", {}),
    ("fsic_updown", {}),
]


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func] += 1
        return func(*args, **(kwargs or {}))


@pytest.fixture
def both(monkeypatch):
    """The refined features and the number of operations: by hand, and by autograd."""
    monkeypatch.setattr(products, "AVOID_MKL", False)

    def run(*arguments):
        torch.manual_seed(1)
        with Operations() as operations:
            return refine(*arguments).features, operations.counts.total()

    def both(*arguments):
        by_hand = run(*arguments)
        monkeypatch.setattr(inner_loop, "frozen_reader", lambda one, tokens: one.reader(tokens))
        return zip(by_hand, run(*arguments), strict=True)

    return both


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("arch", "settings"), MODELS, ids=str)
def test_they_find_the_same_features(arch, settings, masked, both):
    model, images = tiny.model(arch, dropout=0.3, **settings), tiny.images(6)
    start = images if masked else Images(images.features)
    features, _ = both(model.teachers, start, pack(tiny.captions(6)), InversionSettings(7, 0.1))
    torch.testing.assert_close(*features)
    assert not torch.equal(features[0], start.features)


@pytest.mark.parametrize("arch", ["fsic_nic", "fsic_att2in2", "fsic_updown"])
def test_they_take_under_half_the_operations(arch, both):
    model, captions = tiny.model(arch), pack(tiny.captions(40, longest=16))
    _, (by_hand, by_autograd) = both(
        model.teachers, tiny.images(40), captions, InversionSettings(30)
    )
    assert by_hand < by_autograd / 2
