import re

from tests.commands import fsic


def test_the_demo_runs_to_its_end(tmp_path):
    printed = fsic("demo", "--out", tmp_path).out
    assert float(re.search(r"^CIDEr +([\d.]+)", printed, re.MULTILINE)[1]) > 500
    assert "Scores on 60 test images" in (tmp_path / "report.html").read_text()
