import pytest
import torch
from torch.nn import functional as F

from fairseq_fsic.hardware import products


@pytest.mark.skipif(not products.ONEDNN, reason="oneDNN is used only on x86")
@pytest.mark.parametrize("rows", [(5,), (2, 3)])
def test_onednn_gives_the_plain_product_and_gradients(rows, monkeypatch):
    monkeypatch.setattr(products, "AVOID_MKL", True)
    monkeypatch.setattr(products, "LEAST_WORK", 0)
    torch.manual_seed(0)
    given = [torch.randn(shape, requires_grad=True) for shape in ((*rows, 7), (4, 7), (4,))]
    ours, plain, after = products.linear(*given), F.linear(*given), torch.randn(*rows, 4)
    assert ours.grad_fn.name() != plain.grad_fn.name()
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, given, after) for y in (ours, plain)))
