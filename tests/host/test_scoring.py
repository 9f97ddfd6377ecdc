"""`fairseq-generate` gives the scores that `fsic evaluate` gives."""

import json
import re

import pytest

from tests import commands
from tests.commands import call, fsic, refused


def generate(data, path, *flags, **options):
    command = [*commands.fairseq_command("generate"), data, "--path", path, *flags]
    return call(*command, "--user-dir", "fairseq_fsic", "--task", "few_shot_caption", **options)


def scores_in(text):
    line = re.search(r"^Generate \w+ with beam=\d+: (.*)$", text, re.M)[1]
    return {name: float(value) for name, value in re.findall(r"(\w+) = ([\d.]+)", line)}


def assert_same(printed, exact):
    assert printed == pytest.approx({name: exact[name] for name in printed}, abs=0.0051)


@pytest.fixture(scope="module")
def other(data, tmp_path_factory):
    """As `run`, with another seed and one member."""
    out = tmp_path_factory.mktemp("other")
    given = "--width 32 --scale 0.1 --lr 0.02 --decode-beam 4 --teacher-alpha 0.8 --seed 2"
    fsic("train", data, "--recipe", "fast", "--save-dir", out, "--cpu", *given.split())
    return out


def test_by_default_bleu_comes_first_and_counts_all_references(data, run, tmp_path):
    printed = scores_in(generate(data, run / "checkpoint_best.pt").out)
    exact = fsic("evaluate", run, data, "--json", "--out", tmp_path / "results.json").json
    assert next(iter(printed)) == "Bleu_4" and printed["Bleu_4"] > 0 and "CIDEr" in printed
    assert_same(printed, exact)


def test_an_ensemble_scores_alike_everywhere(data, scenes, run, other, tmp_path):
    both = f"{run / 'checkpoint_best.pt'}:{other / 'checkpoint_best.pt'}"
    generate(data, both, "--scoring", "cider", "--results-path", tmp_path, "--nbest", 2)
    printed = scores_in((tmp_path / "generate-test.txt").read_text())
    assert next(iter(printed)) == "CIDEr"
    assert_same(printed, fsic("evaluate", both, data, "--json").json)
    alone = fsic("evaluate", run, data, "--json", "--out", tmp_path / "alone.json").json
    assert printed["CIDEr"] != pytest.approx(alone["CIDEr"], abs=0.01)
    for name in ("results-test.json", "generate-test.txt"):
        given = ["--references", scenes / "test.csv", "--results", tmp_path / name]
        assert_same(printed, fsic("score", *given, "--json").json)


def test_shards_caption_each_image_once(data, run, tmp_path):
    names = []
    for rank in range(2):
        flags = f"--batch-size 4 --distributed-world-size 2 --distributed-rank {rank}".split()
        generate(data, run / "checkpoint_best.pt", *flags, "--results-path", tmp_path)
        printed = re.findall(r"^S-\d+\t(.*)$", (tmp_path / "generate-test.txt").read_text(), re.M)
        results = json.loads((tmp_path / "results-test.json").read_text())
        assert printed == [one["image_id"] for one in results]
        names += printed
    assert sorted(names) == [f"test-{i}.png" for i in range(9)]


def test_what_cannot_be_scored_says_so_before_it_captions(data, run):
    said = generate(data, run / "checkpoint_best.pt", "--scoring", "wmd", status=2)
    assert "--word-vectors" in said.err and "H-0" not in said.out


def test_models_of_other_data_make_no_ensemble(data, run):
    released = commands.ROOT / "tests" / "fixtures" / "version4" / "fast" / "run"
    assert "different features" in refused("evaluate", f"{run}:{released}", data)
