import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.kernels import devices, int8
from fairseq_fsic.models.pretrained import frozen, shared_prefix
from fairseq_fsic.models.pretrained import tower as requests
from fairseq_fsic.models.pretrained.data import PretrainedData
from fairseq_fsic.models.pretrained.spec import PretrainedSettings
from fairseq_fsic.models.pretrained.vocabulary import vocabulary_of
from tests.vlm.test_backends import TOKENS, decoder, pictures, seen  # noqa: F401 (a fixture)

pytestmark = pytest.mark.skipif(not int8.SUPPORTED, reason="the processor has no AVX2")


def error(found, wanted):
    """The largest of any row, relative to that row."""
    return float(((found - wanted).norm(dim=-1) / wanted.norm(dim=-1)).max())


def rounded(layer):
    return int8.Int8Linear(int8.Product(*int8.rounded_weight(layer.weight), layer.bias))


def output_and_gradient(layer, x, back):
    y = layer(x.requires_grad_())
    return y.detach(), *torch.autograd.grad(y, x, back)


def test_each_row_and_its_gradient_keep_two_digits_beside_a_huge_row():
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 48, bias=False).requires_grad_(False), torch.randn(2, 20, 64)
    x[0, 3] *= 1e4
    back = torch.randn(2, 20, 48) * torch.logspace(-6, 0, 20)[:, None]
    y, gradient = output_and_gradient(rounded(layer), x, back)
    assert error(y, x.detach() @ layer.weight.T) < 0.02
    assert error(gradient, back @ layer.weight) < 0.02


def test_the_output_layer_has_the_exact_gradient_of_its_chosen_rows_as_rounded():
    torch.manual_seed(0)
    weight, rows = torch.randn(50, 64), torch.tensor([7, 3, 3, 40])
    x, back = torch.randn(5, 64), torch.randn(5, 4)
    values, scales = int8.rounded_weight(weight)
    head = shared_prefix._Head(int8.Int8Head(int8.Product(values, scales)), rows)
    y, gradient = output_and_gradient(head, x, back)
    torch.testing.assert_close(y, x.detach() @ weight[rows].T, atol=0.3, rtol=0)
    torch.testing.assert_close(gradient, back @ (values * scales).T[rows])


def test_the_output_layer_keeps_the_gradient_of_unlikely_tokens():
    torch.manual_seed(0)
    weight, x, back = torch.randn(50, 64), torch.randn(5, 64), 1e-4 * torch.randn(5, 50)
    weight[0, 1:], back[:, 0] = 0, 1  # the likely token, whose gradient is all in one column
    head = int8.Int8Head(int8.Product(*int8.rounded_weight(weight)))
    y, gradient = output_and_gradient(head, x, back)
    assert error(y, x.detach() @ weight.T) < 0.02
    assert error(gradient[:, 1:], (back @ weight)[:, 1:]) < 0.02


def test_no_result_changes_once_a_weight_is_laid_out():
    torch.manual_seed(0)
    layer = nn.Linear(200, 136).requires_grad_(False)
    x, back = torch.randn(5, 200), torch.randn(5, 136)
    wanted, used = output_and_gradient(rounded(layer), x, back), rounded(layer)
    for _ in range(int8.LAID_OUT_AFTER):
        used(x)
    for _ in range(int8.LAID_OUT_AFTER + 1):  # and then its transpose
        assert all(map(torch.equal, output_and_gradient(used, x, back), wanted))


def test_joined_layers_give_what_they_gave_apart():
    torch.manual_seed(0)
    parts = [rounded(nn.Linear(64, size).requires_grad_(False)) for size in (48, 16)]
    x, backs = torch.randn(5, 64), (torch.randn(5, 48), torch.randn(5, 16))
    wanted = [output_and_gradient(part, x, back) for part, back in zip(parts, backs, strict=True)]
    assert torch.equal(int8.Int8Linear.joined(parts)(x), torch.cat([y for y, _ in wanted], 1))
    for part, back, own in zip(parts, backs, wanted, strict=True):
        assert all(map(torch.equal, output_and_gradient(part, x, back), own))


def test_giving_a_weight_back_spoils_none_of_its_neighbours():
    memory = torch.ones(3, 100, 101)
    product = int8.Product.in_place_of(memory[1], None)
    assert memory[[0, 2]].eq(1).all()
    torch.testing.assert_close(product(torch.ones(1, 101)), torch.full((1, 100), 101.0))


def test_a_row_of_zeros_gives_the_bias():
    layer = nn.Linear(32, 16).requires_grad_(False)
    torch.testing.assert_close(rounded(layer)(torch.zeros(1, 32))[0], layer.bias)


WITH_AVX2 = """
import torch
from fairseq_fsic.kernels import int8
int8.VNNI = False
torch.manual_seed(0)
weight, x = torch.randn(48, 256).sign(), torch.randn(1, 64, 256).sign()  # the largest products
wanted = x @ weight.T
print(float((int8.Product(*int8.rounded_weight(weight))(x) - wanted).abs().max()))
"""


def test_no_sum_overflows_with_avx2_alone():
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert float(subprocess.check_output([sys.executable, "-c", WITH_AVX2], env=older)) < 1e-3


def test_a_named_precision_is_never_rounded_further():
    assert not any(int8.pays(name, torch.device("cpu")) for name in ("float32", "bf16"))
    assert not int8.pays("auto", torch.device("cuda"))


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def rounding(monkeypatch, request):
    """As on a processor where it pays, with or without bf16, for a model of any width."""
    monkeypatch.setattr(devices, "fastest_dtype", lambda _: request.param)
    monkeypatch.setattr(requests, "takes_int8", frozen.has_our_blocks)
    monkeypatch.setattr(int8, "pays", lambda precision, _: precision == "auto")
    return "float32" if request.param == torch.float32 else "bf16"


def test_a_whole_model_stays_near_the_exact_one(tiny_model, pictures, rounding):  # noqa: F811
    found = []
    for precision in ("auto", "float32"):
        ours = decoder(tiny_model(), 0.02, pretrained_precision=precision, prompt="Say.")
        logits = ours(TOKENS, ours.begin(seen(ours, pictures)))[0]
        gradient = torch.autograd.grad(logits.square().mean(), [*ours.parameters()])
        found.append([logits.detach().flatten(), torch.cat([g.flatten() for g in gradient])])
    assert all(0 < error(*pair) < 0.15 for pair in zip(*found, strict=True))


def test_exact_tokens_serve_8_bits_but_not_the_reverse(data, tiny_model, rounding, tmp_path):
    vocabulary = vocabulary_of(PretrainedSettings(pretrained_model=tiny_model()).spec)
    prepared = PreparedData(data)
    rows, prepared.cache_homes = prepared.split("test").rows, [tmp_path]
    rounded, exact = (
        PretrainedData(prepared, requests.Tower(vocabulary, "cpu", p)) for p in ("auto", rounding)
    )
    rounded.images(rows[:1])
    exact.images(rows[1:2])
    assert [view.prepare_images(rows[:2])[0] for view in (rounded, exact)] == [0, 1]
