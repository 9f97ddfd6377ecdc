import pytest
import torch

from fairseq_fsic.kernels.dropout import Dropout


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 0.9, 1])
def test_it_drops_that_share_independently_and_scales_the_rest(p):
    torch.manual_seed(0)
    x = torch.ones(40_001, 5)
    y = Dropout(p)(x)
    dropped = y.eq(0).float()
    assert dropped.mean(0).tolist() == pytest.approx([p] * 5, abs=0.01)
    assert (dropped[:, 0] * dropped[:, 1]).mean() == pytest.approx(p * p, abs=0.01)
    torch.testing.assert_close(y * (1 - p), (1 - dropped), atol=1e-3, rtol=0)
    assert torch.equal(Dropout(p).eval()(x), x)
