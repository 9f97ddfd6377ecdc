import html
import json
import os
import re
import shlex
import shutil
from itertools import pairwise

import pytest

from fairseq_fsic.api import comparison
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.evaluation.evaluation import verdict_on
from fairseq_fsic.evaluation.measures import CIDER
from tests.commands import TINY, call, checkpoint, fsic, inputs, refused


def test_compare_writes_a_table_and_a_plot_and_continues(data, tmp_path):
    command = ["compare", data, "--out", tmp_path, "--recipe", "paper-small", *TINY]
    assert "test set is too small" in fsic(*command, "--seeds", 1).out
    finished = tmp_path / "runs" / "all" / "seed1" / "train.log"
    log = finished.read_text()
    pairs, everything = fsic(*command, "--seeds", 2, "--json").json
    assert finished.read_text() == log
    assert everything["gain"][0] == pytest.approx(everything["cider"][0] - pairs["cider"][0])
    assert "loss_captions" in log
    assert "loss_captions" not in (tmp_path / "runs" / "pairs" / "seed2" / "train.log").read_text()
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    assert "other settings" in refused(*command, "--lr", 1)
    assert "no variant 'best'" in refused(*command, "--variants", "best")


def test_variants_branch_from_one_run_on_the_pairs(data, tmp_path):
    command = ["compare", data, "--out", tmp_path, "--recipe", "paper-cpu", *TINY, "--seeds", 1]
    command += ["--branch-after", 2, "--variants", "mean-teacher/lr=0"]
    fsic(*command)
    trunk, branch = (tmp_path / "runs" / name / "seed1" for name in ("trunk", "mean-teacher,lr=0"))
    assert "loss_captions" not in (trunk / "train.log").read_text()
    assert "loss_captions" in (branch / "train.log").read_text()
    before, after = checkpoint(trunk), checkpoint(branch)
    assert [state["optimizer_history"][-1]["num_updates"] for state in (before, after)] == [2, 6]
    name = "core.students.0.output.weight"
    assert after["model"][name].equal(before["model"][name])
    assert "other settings" in refused(*command, "--branch-after", 3)


def test_verdicts_need_an_interval_that_excludes_zero():
    references = [[f"thing {i} is here now"] for i in range(30)]
    right, wrong = [texts[0] for texts in references], ["nothing"] * 30
    runs = {"first": [wrong], "right": [right], "once right": [right[:1] + wrong[1:]]}
    found = comparison.outcomes(runs, references)
    assert [comparison.verdict(one.gain) for one in found] == ["", "better", "cannot tell"]


@pytest.mark.parametrize(
    ("ours", "theirs", "kind", "words"),
    [
        (30, 0, "better", "is better than"),
        (0, 30, "worse", "so add captions"),
        (1, 2, "unclear", "cannot be told from"),
    ],
)
def test_the_verdict_respects_the_interval(ours, theirs, kind, words):
    references = [[f"thing {i} is here now"] for i in range(30)]

    def right_for(count):
        return [texts[0] if i < count else "nothing" for i, texts in enumerate(references)]

    baselines = {"weak": right_for(0), "best": right_for(theirs)}
    verdict = verdict_on(CIDER.by_image(right_for(ours), references), baselines, references, CIDER)
    assert verdict.kind == kind and words in verdict.sentence and "-0.0" not in verdict.sentence


def test_the_report_shows_every_image_with_the_worst_first(run, tmp_path):
    write_scenes(scenes := tmp_path / "scenes", pairs=12, unpaired=30, held_out=40)
    fsic("prepare", *inputs(scenes), "--encoder", "pixels", "--out", tmp_path / "data")
    fsic("report", run, tmp_path / "data", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    scores, names = zip(*re.findall(r"CIDEr (\d+), <bdi>(test-\d+)", page), strict=True)
    assert len(set(names)) == 40 and list(map(int, scores)) == sorted(map(int, scores))
    assert 'class="verdict' in page and "<dt>ROUGE-L</dt>" in page and "`" not in page


def test_flags_override_the_recipe_and_the_warm_up_needs_captions(data, tmp_path):
    def flags(recipe, given=""):
        command = ["train", data, "--save-dir", tmp_path / "run", "--recipe", recipe, "--dry-run"]
        return dict(pairwise(shlex.split(fsic(*command, *given.split()).out)))

    assert flags("paper", "--lr=0.1 --cpu --lambda-images 0")["--lr"] == "0.1"
    assert flags("paper", "--scale 0.5")["--max-update"] == "3355"
    assert flags("paper", "--unpaired-caption-batch-size 0")["--max-update"] == "2220"
    assert "--image-input" in flags("fast")
    assert "--image-input" not in flags("fast", "-a fsic_updown")
    (own := tmp_path / "own.yaml").write_text("extends: paper\nflags: {width: 7}")
    assert flags(own).items() >= {("--width", "7"), ("--inner-steps", "100")}


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_in_a_real_browser(scenes, data, tmp_path):
    fsic(
        "train",
        data,
        "--recipe",
        "paper-small",
        "--save-dir",
        run := tmp_path / "run",
        *TINY,
        "--log-interval",
        1,
        "--caption-warmup-updates",
        0,
    )
    attack = "<script>document.title = 'ran'</script>"
    rows = [{"image": f"test-{i}.png", "caption": [attack, f"a red {i}"]} for i in range(9)]
    (test := tmp_path / "test.json").write_text(json.dumps(rows))
    fsic(
        "prepare",
        *inputs(scenes, "test"),
        "--test",
        test,
        "--encoder",
        "pixels",
        "--out",
        tmp_path / "data",
    )
    page = tmp_path / "report.html"
    fsic("report", run, tmp_path / "data", "--out", page)
    assert not re.search(r'(src|href)="(?!data:)', page.read_text())

    # A page around the report counts what the browser made of it.
    (probe := tmp_path / "probe.html").write_text(
        """<iframe src="report.html" onload="const page = this.contentDocument;
        document.body.textContent = JSON.stringify({
          scripts: page.scripts.length, text: page.body.innerText,
          drawn: [...page.images].map(image => image.naturalWidth > 0)})"></iframe>"""
    )
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    )
    flags += "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    dom = call(
        "chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()
    ).out
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["scripts"] == 0 and attack in seen["text"]
    assert seen["drawn"] == [True] * (9 + 6 + 4)  # test images, curves, unpaired images
    assert "Confidence Reweighting" in seen["text"] and "No training: consensus" in seen["text"]
