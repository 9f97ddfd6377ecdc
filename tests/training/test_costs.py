from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fairseq_fsic.training import costs
from fairseq_fsic.training.plan import Plan


@pytest.mark.parametrize(("gain", "seconds"), [(1.75, 0.2), (2, 0.175), (8, 0.175)])
def test_plans_count_on_bf16_being_at_most_twice_as_fast(monkeypatch, gain, seconds):
    rates = {torch.float32: 100e9, torch.bfloat16: gain * 100e9}
    monkeypatch.setattr(costs, "product_rate", rates.get)
    monkeypatch.setattr(costs, "dtype_for", lambda name, _: getattr(torch, name, torch.bfloat16))
    data = SimpleNamespace(counts={"paired_captions": 1, "paired_images": 1}, vocabulary="abc")
    plan = Plan(Path("data"), Path("run"), {}, {"cpu": True})
    assert costs.costs_of(plan, data).encoder == pytest.approx(seconds)
