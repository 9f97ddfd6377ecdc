import csv
import shutil

import pytest
from playwright.sync_api import sync_playwright

from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.studies.review import render_review, saved_name
from fairseq_fsic.studies.suggestions import Suggestion

HOSTILE = '</textarea><script>document.title = "ran"</script>'


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_saves_what_was_accepted_or_edited_from_the_keyboard(scenes, tmp_path):
    names = ["a.png", "b.png", '=c, "猫".png', "d.png", "e.png", "f.png"]
    picture = str(scenes / "images" / "test-0.png")
    found = [
        Suggestion(name, picture, [f'["Draft", "{i}"]', HOSTILE]) for i, name in enumerate(names)
    ]
    (tmp_path / "review.html").write_text(render_review(found), "utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "review.html").as_uri())
        for key in ("Enter", "Tab", "Control+a"):
            page.keyboard.press(key)
        page.keyboard.type('=1+1, "Käfer"')
        for key in ("Enter", "Alt+2", "Enter", "x", "Escape"):
            page.keyboard.press(key)
        page.reload()
        assert page.inner_text("#count") == "3 of 6 kept" and page.title() == "Review the drafts"
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        with page.expect_download() as download:
            page.keyboard.press("Control+s")
        assert download.value.suggested_filename == saved_name(found) != saved_name(found[1:])
        download.value.save_as(table := tmp_path / "reviewed.csv")
    entries = read_captions(table, ReadOptions(), Findings())
    assert {entry.name: entry.captions for entry in entries} == {
        "a.png": ['["Draft", "0"]'],
        names[2]: ['=1+1, "Käfer"'],
        "d.png": [HOSTILE],
    }
    assert not any(cell[:1] == "=" for row in csv.reader(table.open()) for cell in row)
