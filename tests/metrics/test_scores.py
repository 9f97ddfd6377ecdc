import json
import math
import os
import shutil

import numpy as np
import pytest

from fairseq_fsic.evaluation.diagnostics import diagnose, warnings_about
from fairseq_fsic.evaluation.intervals import bootstrap
from fairseq_fsic.evaluation.scores import cider_by_image, score
from fairseq_fsic.settings import Scoring
from tests.commands import fsic, real, refused

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
REFERENCES = [["A dog runs.", "a brown dog"], ["two cats sleep"], ["a man rides a bike"]]
CAPTIONS = ["a dog runs", "two cats", "a man on a bike"]


@pytest.fixture
def files(tmp_path):
    references, results = tmp_path / "references.jsonl", tmp_path / "results.json"
    lines = [
        json.dumps({"image": f"{i}.jpg", "caption": texts}) for i, texts in enumerate(REFERENCES)
    ]
    references.write_text("\n".join(lines))

    def files(captions):
        listed = [{"image_id": f"{i}.jpg", "caption": text} for i, text in captions]
        results.write_text(json.dumps(listed))
        return ["score", "--references", references, "--results", results, "--json"]

    return files


def fakecap(*flags):
    folder = real("fakecap")
    given = ["--references", folder / "references.json", "--results", folder / "results.json"]
    return fsic("score", *given, "--json", *flags).json


def test_the_published_example():
    scores = fakecap()
    found = [scores[name] for name in ("Bleu_4", "ROUGE_L", "CIDEr")]
    assert found == pytest.approx([19.08, 39.63, 59.98], abs=0.1)
    assert scores["tokenizer"] == "fsic-words-1"


@needs_java
def test_the_published_meteor_under_an_italian_locale(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=it -Duser.country=IT")
    scores = fakecap("--meteor", "--tokenizer", "ptb")
    assert (scores["METEOR"], scores["tokenizer"]) == (pytest.approx(19.5, abs=0.2), "ptb")


@pytest.mark.parametrize("odd", ["a\ndog", "a\rdog", "a\u2028dog", "a ||| dog", ""])
def test_an_odd_caption_leaves_other_images_alone(odd):
    found = cider_by_image([odd, *CAPTIONS[1:]], REFERENCES)
    assert list(found[1:]) == list(cider_by_image(CAPTIONS, REFERENCES)[1:])


@needs_java
def test_odd_captions_shift_nothing_in_java():
    options, last = Scoring(tokenizer="ptb", meteor=True), [*REFERENCES, ["x y"]]
    odd = score(["a\rdog\u2028runs", "two\ncats", "a man on a bike", ""], last, options)
    assert odd == score([*CAPTIONS, "."], last, options)
    assert odd["METEOR"] > 10 and "METEOR" in score(["a ||| b", "c"], [["a|||"], ["c"]], options)


@pytest.mark.parametrize(
    ("java", "message"),
    [(None, "not installed"), ("kill -9 $$", "failed"), ("exec /bin/sleep 60", "no answer in 2 s")],
)
def test_the_other_scores_arrive_without_java(files, tmp_path, monkeypatch, java, message):
    if java:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{java}\n")
        os.chmod(tmp_path / "java", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    timeout = 60 if message == "failed" else 2
    command = [*files(enumerate(CAPTIONS)), "--java-timeout", timeout]
    result = fsic(*command, "--meteor")
    assert result.json == score(CAPTIONS, REFERENCES)
    assert "No METEOR" in result.err and message in result.err
    assert message in refused(*command, "--tokenizer", "ptb")  # another would give other scores


def test_word_movers_distance(tmp_path):
    (vectors := tmp_path / "vectors.txt").write_text("3 2\ndog 0 0\ncat 0 1\nbike 3 0\n")
    found = score(
        ["the dog", "dog bike", "unknown"],
        [["cat", "bike"], ["dog"], ["cat"]],
        Scoring(word_vectors=vectors),
    )
    assert found["WMD"] == pytest.approx(100 * (math.exp(-1) + math.exp(-1.5) + 0) / 3)


def test_cider_of_one_image_is_explained_and_not_zero(files):
    result = fsic(*files([(0, "a dog")]))
    assert "CIDEr" not in result.json and "needs several" in result.err


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        ([(9, "x")], "'9.jpg' has no caption"),
        ([(0, "x"), (0, "y")], "second caption"),
        ([], "no results"),
    ],
)
def test_bad_results_are_refused(files, captions, message):
    assert message in refused(*files(captions))


def test_the_bootstrap_matches_the_normal_interval_and_sees_the_seeds():
    scores = np.random.default_rng(0).normal(5, 10, (1, 400))
    found = bootstrap(scores)
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * scores.std() / 20, rel=0.1)
    spread = bootstrap(scores + np.array([[-5], [0], [5]]))
    assert spread.low < found.low - 2 and spread.high > found.high + 2


def test_collapse_repetition_and_endings_get_warnings():
    references = [["a dog with a ball"]] * 20
    measures = diagnose(["the the the dog with a"] * 20, references)
    assert [text.split(":")[0] for text in warnings_about(measures, 20)] == [
        "Collapse",
        "Repetition",
        "Endings",
    ]
    assert not warnings_about(
        diagnose([f"{i} dogs with a ball" for i in range(20)], references), 20
    )
