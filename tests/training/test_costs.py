"""Estimates are sums of steps. Here their costs are stated, so nothing depends on speed."""

import shutil

import pytest
import torch

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training import estimate, planner
from fairseq_fsic.training.estimate import Costs, costs_of
from tests.training.plans import plan_of


@pytest.fixture
def fresh(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("tokens-2"))


@pytest.fixture
def seconds(fresh, tiny_model, tmp_path, monkeypatch):
    def of_each_step(costs, flags, **settings):
        for module in (estimate, planner):
            monkeypatch.setattr(module, "costs_of", lambda *_: costs)
        flags = {"pretrained-model": tiny_model(), "cpu": True, "stop-at-fit": 0} | flags
        plan = plan_of(fresh, tmp_path / "run", "pretrained", flags, **settings)
        return [step.seconds for step in plan.steps]

    return of_each_step


def test_a_plan_is_the_sum_of_its_steps_and_each_image_is_encoded_once(seconds):
    costs = Costs(start=100_000, update=1000, decoding=100, tower=1)
    flags = {"max-update": 18, "lesson-images": 0}
    assert seconds(costs, flags) == [100_000 + 18 * 1000 + 9 * 100 + 12 + 9]
    teacher, labelling, student = seconds(costs, {})
    assert labelling == 30 * 100 + 30 and teacher % 100 == 12 + 9 and student % 100 == 0


@pytest.mark.parametrize("minutes", [300, 30, 10])
def test_a_budget_shortens_every_step_and_no_more_than_it_must(seconds, minutes):
    costs = Costs(start=0, update=70, decoding=5)
    whole, found = sum(seconds(costs, {})), sum(seconds(costs, {}, time_budget=minutes))
    assert min(whole, 0.6 * 60 * minutes) <= found <= 60 * minutes


def test_more_work_costs_more(fresh, tiny_model, tmp_path):
    def costs(recipe, **flags):
        return costs_of(
            PreparedData(fresh), plan_of(fresh, tmp_path / "run", recipe, flags).last.flags
        )

    assert costs("paper").update > 20 * costs("fast").update > 0 == costs("fast").tower
    few, many = (costs("pretrained", pretrained_model=tiny_model(), decode_beam=n) for n in (2, 32))
    assert many.decoding > few.decoding and many.tower == few.tower > 0


def test_the_machine_is_really_measured(stated_costs):
    assert 1e7 < stated_costs(torch.device("cpu"), torch.float32, False) < 1e15
