"""Estimates are sums of timed steps. Here the clock is stated, so nothing depends on speed."""

import shutil
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from fairseq_fsic.training.sizing import make_command
from fairseq_fsic.training.timing import Timings

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training import timing
from fairseq_fsic.training.estimate import Costs, training_seconds
from fairseq_fsic.training.runs import Run


@pytest.fixture
def fresh(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("tokens-2"))
    return PreparedData(copy)


@pytest.fixture
def plan(fresh, tiny_model, tmp_path):
    flags = {"pretrained-model": tiny_model(), "cpu": True, "decode-beam": "4"}
    return make_command(fresh, tmp_path / "run", "pretrained", flags)


def test_a_run_is_the_sum_of_its_steps_and_stored_tokens_are_free(plan, fresh):
    costs = Costs(start=1000, update=100, decoding=10, tower=1)
    assert training_seconds(plan, fresh, costs).total == 1000 + 18 * 100 + 9 * 10 + 12 + 9
    plan.view(fresh).images(fresh.split("valid").rows)
    assert training_seconds(plan, fresh, costs).total == 1000 + 18 * 100 + 9 * 10 + 12


@pytest.mark.parametrize(("minutes", "updates"), [(30, 18), (15, 10), (0.01, 1)])
def test_a_budget_shortens_the_schedule(plan, fresh, monkeypatch, minutes, updates):
    monkeypatch.setattr(timing, "measure", lambda *_: Costs(start=0, update=70))
    run = Run.open(fresh, plan.run, "pretrained", plan.overrides).within(minutes)
    assert run.last.command().number("max-update") == updates
    assert run.seconds() == 70 * updates


def test_each_kind_of_step_of_a_pretrained_model_is_run(plan, fresh, stated_costs, monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=count().__next__))
    costs = stated_costs(plan, fresh)
    assert (costs.start, costs.tower, costs.encoder) == (timing.START_UP + 1, 1, 1)
    assert costs.update == pytest.approx(1, 0.1)  # it timed a batch of the recipe's size
    assert costs.decoding > 0.5


def test_a_small_decoder_is_timed_in_a_miniature_run(fresh, tmp_path, stated_costs):
    plan = make_command(fresh, tmp_path / "run", "fast", {"width": 16, "cpu": True})
    costs = stated_costs(plan, fresh)
    assert min(costs.start, costs.update, costs.decoding, costs.encoder) > 0 == costs.tower
    assert not plan.run.exists()


def test_an_encoder_that_is_gone_costs_nothing(fresh, tmp_path, stated_costs):
    fresh.store.encoder = replace(fresh.store.encoder, name=str(tmp_path / "gone"))
    assert stated_costs(make_command(fresh, tmp_path / "run", "lookup", {}), fresh) == Costs()


def test_steps_are_timed_again_only_if_they_differ(plan, fresh, monkeypatch):
    calls = count()
    monkeypatch.setattr(timing, "measure", lambda *_: next(calls))
    timings, other = (
        Timings(),
        make_command(fresh, plan.run, "pretrained", {**plan.overrides, "lora-rank": 2}),
    )
    assert [timings.of(one, fresh) for one in (plan, plan.scaled(3), other, plan)] == [0, 0, 1, 0]
