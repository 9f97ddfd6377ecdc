"""A judge marks the drafts and the person's own captions, so that they know which to read."""

import json
import shutil
from pathlib import Path

import pytest

import fairseq_fsic as api
from fairseq_fsic.project.project import Project
from tests.commands import fsic, refused
from tests.project.folders import QUICK
from tests.tutor.mock import images_in, is_probe, raw, reply, tutor_server, usual
from tests.tutor.shop import LEARN, OPEN, drafts, real, text_of, whole_text

pytestmark = pytest.mark.usefixtures("shop")


def is_judged(body):
    return "You check captions" in whole_text(body)


def finds_false(*towns):
    """It is a tutor too, which does better once it is told."""

    def answer(body):
        last = text_of(body["messages"][-1])
        if not is_judged(body):
            return reply(body, "a true drawing") if "a judge found false" in last else usual(body)
        is_false = any(f'"town {n}"' in last for n in towns) and "a true drawing" not in last
        return raw(body, "1: false, it is <b>blue</b>" if is_false else "1: true")

    return answer


def least_trusted(count):
    items = Project(Path("project")).store.items("trust NOT NULL", order="trust, name")
    return [item.name for item in items[:count]]


def test_it_marks_any_projects_texts_once_and_the_false_ones_come_first():
    with tutor_server(finds_false(3, 12)) as ((_, url), requests):
        printed = fsic(*LEARN, *QUICK, "--judge", url).err
        assert f"{len(requests)} requests, and" in printed and len(real(requests)) == 14
        requests.clear()
        fsic(*LEARN, *QUICK, "--judge", url)
        assert not requests
    assert "false in 1 of 5 drafts" in printed and "false in 1 of 9 captions of yours" in printed
    assert least_trusted(2) == ["12.png", "3.png"]
    fsic("report", "project")
    assert Path("report.html").read_text("utf-8").count("it is &lt;b&gt;blue") >= 2


def test_false_drafts_are_written_again_and_a_persons_caption_never():
    with tutor_server(finds_false(3, 12)) as (flags, requests):
        printed = fsic(*LEARN, *flags, "--judge", flags[1], "--rewrite-false").err
        assert f"The plan, {len(requests) - 2} requests" in printed
        requests.clear()
        fsic(*LEARN, *flags, "--judge", flags[1], "--rewrite-false")
        assert not requests
    assert [name for name, text in drafts().items() if "true" in text] == ["12.png"]
    assert len(drafts()) == OPEN and least_trusted(1) == ["3.png"]


def test_a_judge_that_cannot_see_is_refused():
    def blind(body):
        return raw(body, "1: true", tokens=len(whole_text(body).split()))

    with tutor_server(blind) as ((_, url), requests):
        assert "cannot see" in refused(*LEARN, *QUICK, "--judge", url)
    assert not real(requests)


def test_evaluate_counts_the_false_sentences_and_the_report_shows_them(run, data, monkeypatch):
    def answer(body):
        said = {1: "I cannot say.", 2: "<think>1: true</think>**1:** False, it is <b>blue</b>"}
        return raw(body, "472" if is_probe(body) else said.get(len(real(requests)), "1. true"))

    monkeypatch.setattr("fairseq_fsic.tutor.asking.PARALLEL", 1)
    run = shutil.copytree(run, "run")
    with tutor_server(answer) as ((_, url), requests):
        first = fsic("evaluate", run, data, "--judge", url, "--json")
        scores = json.loads(first.out)
        assert (scores["judged_images"], scores["false_parts"]) == (8, 100 / 8)
        assert "does not have a line for each part" in first.err
        assert all(len(images_in(body)) == 1 for body in real(requests))
        fsic("report", run, data)
        assert api.evaluate(run, data, judge=url).scores["judged_images"] == 9
        assert len(real(requests)) == 9 + 1
    page = Path("report.html").read_text("utf-8")
    assert "it is &lt;b&gt;blue" in page and "A judge finds 12%" in page
    assert "--judge-model and" in refused("evaluate", run, data, "--judge-model", "big")
