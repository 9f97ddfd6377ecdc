import pytest
import torch
from torch.nn import functional as F

from fairseq_fsic.kernels import products

pytestmark = pytest.mark.skipif(not products.ONEDNN, reason="oneDNN is used only on x86")


@pytest.fixture(autouse=True)
def always_onednn(monkeypatch):
    monkeypatch.setattr(products, "AVOID_MKL", True)
    monkeypatch.setattr(products, "LEAST_WORK", 0)
    torch.manual_seed(0)


@pytest.mark.parametrize("rows", [(5,), (2, 3), (67,), (3, 23)])
def test_onednn_gives_the_plain_product_and_gradients(rows):
    given = [torch.randn(shape, requires_grad=True) for shape in ((*rows, 7), (4, 7), (4,))]
    ours, plain, after = products.linear(*given), F.linear(*given), torch.randn(*rows, 4)
    assert ours.grad_fn.name() != plain.grad_fn.name()
    torch.testing.assert_close(ours.mul_(2), plain.mul_(2))
    torch.testing.assert_close(*(torch.autograd.grad(y, given, after) for y in (ours, plain)))


def test_a_recurrence_gets_the_plain_gradients_from_one_product():
    layer, start = products.Linear(6, 6), torch.randn(41, 6, requires_grad=True)
    given = [start, *layer.parameters()]

    def loss(step):
        x, total = start, 0
        for rows in (41, 35, 2):
            x = step(x[:rows]).tanh()
            total += x.square().sum()
        return total

    with products.one_gradient_product(layer):
        ours = loss(layer)
    plain = torch.autograd.grad(loss(lambda x: F.linear(x, layer.weight, layer.bias)), given)
    torch.autograd.grad(ours, start, retain_graph=True)  # must leave nothing behind
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(ours, given, retain_graph=True), plain)


def test_fixed_weights_give_the_plain_product_and_are_forgotten_afterwards():
    layer = products.Linear(7, 4).requires_grad_(False)
    x, after = torch.randn(67, 7, requires_grad=True), torch.randn(67, 4)
    for _ in range(2):
        with products.fixed_weights([layer]):
            ours, plain = layer(x), F.linear(x, layer.weight, layer.bias)
        assert "Fixed" in ours.grad_fn.name()
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, after) for y in (ours, plain)))
        layer.weight.mul_(2)


def test_rows_come_in_few_sizes_and_waste_little():
    sizes = {count: products.usual_rows(count) for count in range(1, 4097)}
    assert all(count <= size <= 1.07 * count for count, size in sizes.items())
    assert len(set(sizes.values())) < 150


def test_the_softmax_in_bf16_is_the_plain_one_with_its_gradient():
    scores, back = torch.randn(2, 2, 3, 40).bfloat16()
    scores[0, 1, 5:] = -torch.inf
    exact = scores.double().requires_grad_()
    wanted = exact.exp() / exact.exp().sum(2, keepdim=True)
    found = products.softmax(scores.requires_grad_())
    torch.testing.assert_close(found.double(), wanted, rtol=0.01, atol=0)
    gradients = torch.autograd.grad([found, wanted], [scores, exact], [back, back.double()])
    torch.testing.assert_close(gradients[0].double(), gradients[1], rtol=0.02, atol=0.005)


@pytest.mark.parametrize("shape", [(7, 4), (3, 2, 4), (2, 9, 4)])
def test_work_in_cached_parts_is_that_of_the_whole(monkeypatch, shape):
    monkeypatch.setattr(products, "CACHED_TOKENS", 5)
    x, sizes = torch.randn(shape), []

    def work(part):
        sizes.append(len(part))
        return part.cumsum(1)

    assert torch.equal(products.in_cached_parts(work, x), x.cumsum(1))
    assert len(sizes) == 2
