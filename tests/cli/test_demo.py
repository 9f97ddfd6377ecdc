import re

from tests.commands import fsic


def test_the_demo_shows_what_the_unpaired_data_adds(tmp_path):
    done = fsic("demo", "--out", tmp_path)
    assert "no effect" not in done.err
    alone, with_all = map(float, re.findall(r"^  \w.*  ([\d.]+) \[", done.out, re.MULTILINE))
    assert with_all > 500
    assert with_all > 1.3 * alone > 0
    assert "Scores on 60 test images" in (tmp_path / "report.html").read_text()
