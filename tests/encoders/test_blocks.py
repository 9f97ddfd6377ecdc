import pytest
import torch

from fairseq_fsic.encoders import blocks


@pytest.mark.parametrize("amx", [False, True])
def test_attention_in_bf16_follows_its_equation_on_any_processor(monkeypatch, amx):
    monkeypatch.setattr(blocks, "AMX", amx)
    seeded = torch.Generator().manual_seed(0)
    inputs = torch.randn(3, 2, 400, 32, generator=seeded).bfloat16()  # several pieces, one short
    query, key, value = (x.double().split(16, 2) for x in inputs)
    heads = [(q @ k.mT / 4).softmax(2) @ v for q, k, v in zip(query, key, value, strict=True)]
    found = blocks.attend(*inputs, heads=2)
    torch.testing.assert_close(found.double(), torch.cat(heads, 2), atol=0.02, rtol=0)
