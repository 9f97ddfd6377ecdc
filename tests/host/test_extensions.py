"""A term, a labeller and a scorer from a `--user-dir`, each in a process of its own."""

import json
import subprocess
import sys

import pytest

from fairseq_fsic.training.logs import read_history
from tests.commands import ROOT

EXAMPLES = ROOT / "examples" / "extensions"
QUICK = "--recipe demo --scale 0.1 --caption-warmup-updates 0 --max-valid-images 4".split()


def fsic(*words, code=0):
    command = [sys.executable, "-m", "fairseq_fsic", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def test_each_has_its_flags_and_its_place_in_the_log_and_the_report(data, scenes, tmp_path):
    run, own = tmp_path / "run", ["--user-dir", EXAMPLES]
    flags = "--masked-share 0.25 --labeller names --name-opening look --lesson-images 50"
    flags += (
        " --rerank candidates --decode-beam 12 --scorers length --wanted-words 30 --length-cost 99"
    )
    said = fsic("train", data, "--save-dir", run, *own, *QUICK, *flags.split())
    assert "Label 5 uncaptioned images with the labeller names" in said
    assert "the term masked, the scorer length" in said
    last = read_history(run)["train_inner"][-1]
    assert last["loss_masked"] > 0 and last["features_kept"] == pytest.approx(0.75, abs=0.02)
    assert (run / "stages" / "labels-0.json").read_text().count('"look ') == 5

    image = scenes / "images" / "test-0.png"
    assert "no scorer is named 'length'" in fsic("caption", run, image, code=2)
    fsic("caption", run, image, *own, "--nbest", 12, "--out", tmp_path / "best.json")
    (best,) = json.loads((tmp_path / "best.json").read_text())
    lengths = [len(one["caption"].split()) for one in best["nbest"]]
    assert lengths == sorted(lengths, reverse=True) and lengths[0] > lengths[-1]
    fsic("report", run, data, *own, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert 'alt="features_kept"' in page and "also uses: length" in page and "<bdi>look " in page


NEEDY = """
from dataclasses import dataclass
from fairseq_fsic import Term, TermSettings, register_term, setting

@dataclass
class Own(TermSettings):
    {flag}: float = setting(1.0, "")

@register_term
class Needy(Term):
    name, Settings, needs = "needy", Own, ("labels",)

    def weight(self, step):
        return self.settings.{flag}
"""


@pytest.mark.parametrize(
    ("flag", "given", "code", "message"),
    [
        ("lambda_needy", "", 2, "the term 'needy' needs --labels or a --labeller"),
        ("lambda_needy", "--lambda-needy 0", 0, "The term 'needy' was never active"),
        ("lambda_images", "", 2, "--lambda-images is a flag already"),
        ("lambda_needy", "--labeller nobody", 2, "no labeller is named 'nobody'"),
    ],
)
def test_what_cannot_take_effect_says_so(data, tmp_path, flag, given, code, message):
    (package := tmp_path / "needy").mkdir()
    (package / "__init__.py").write_text(NEEDY.format(flag=flag))
    command = ["train", data, "--save-dir", tmp_path / "run", "--user-dir", package, *QUICK]
    assert message in fsic(*command, *given.split(), code=code)


def test_a_scorer_needs_reranking(data, tmp_path):
    command = ["train", data, "--save-dir", tmp_path / "run", "--user-dir", EXAMPLES, *QUICK]
    assert "needs reranking" in fsic(*command, "--scorers", "length", "--rerank", "none", code=2)
