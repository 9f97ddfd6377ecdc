import json
import shutil
from pathlib import Path

import pytest
import torch

from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training import costs
from fairseq_fsic.training.plan import Plan


@pytest.mark.parametrize(("gain", "seconds"), [(1.75, 0.2), (2, 0.175), (8, 0.175)])
def test_plans_count_on_bf16_being_at_most_twice_as_fast(data, monkeypatch, gain, seconds):
    rates = {torch.float32: 100e9, torch.bfloat16: gain * 100e9}
    monkeypatch.setattr(costs, "product_rate", rates.get)
    monkeypatch.setattr(costs, "dtype_for", lambda name, _: getattr(torch, name, torch.bfloat16))
    plan = Plan(Path("data"), Path("run"), {}, {"cpu": True})
    assert costs.costs_of(plan, PreparedData(data)).encoder == pytest.approx(seconds)


def test_a_models_size_is_counted_even_if_its_configuration_leaves_it_out(
    data, tiny_model, tmp_path
):
    config = shutil.copytree(tiny_model("llava"), tmp_path / "model") / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"text_config": {"model_type": "llama"}})
    )
    plan = Plan(data, tmp_path, {"arch": "fsic_pretrained"}, {"pretrained-model": config.parent})
    assert plan.traits.work(plan.settings, PreparedData(data)).token == pytest.approx(
        2 * 6.6e9, 0.01
    )
