"""The report, and the page as a file, in a real browser."""

import csv
import re

import pytest
from playwright.sync_api import expect

import fairseq_fsic as fsic
from fairseq_fsic.api.suggesting import Suggestion, handout_of, page_of, saved_name
from fairseq_fsic.project.items import Cell, Draft
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from tests.project.folders import item_of, taken_in, typed
from tests.serving.browser import accept, notice, opened, violations, write
from tests.serving.pages import FIELDS, HOSTILE, set_cell, shop_of, tutored
from tests.tutor.mock import reply, tutor_server


def downloaded(page, folder):
    with page.expect_download() as download:  # as on a Russian keyboard, with Caps Lock
        page.dispatch_event(".box", "keydown", {"key": "Ы", "code": "KeyS", "ctrlKey": True})
    download.value.save_as(table := folder / download.value.suggested_filename)
    return table


def test_the_page_as_a_file_keeps_its_edits_and_saves_a_table(window, scenes, tmp_path):
    names = ["a.png", "b.png", '=c, "猫".png', "d.png", "e.png", "f.png"]
    picture, found = str(scenes / "images" / "test-0.png"), []
    for number, name in enumerate(names):
        drafts = [Draft(f'=["Drâft", "{number}"]', []), Draft(HOSTILE, [])]
        found.append(Suggestion(name, picture, {"": Cell(drafts=drafts)}, {}))
    for count in (5, 6):
        (tmp_path / f"{count}.html").write_text(page_of(handout_of(found[:count])), "utf-8")
    other, page = (opened(window, (tmp_path / "5.html").as_uri()) for _ in range(2))
    accept(page)
    page.keyboard.press("Alt+s")
    expect(page.locator("#name")).to_have_text(names[2])
    accept(page, '=1+1, "Käfer"')
    for button, said, count in (("#undo", "Undid", 1), ("#redo", "Redid", 2)):
        page.reload()
        page.click(button)
        notice(page, said)
        expect(page.locator("[value=done]")).to_have_text(f"Yours {count}")
    other.click("#strip [title='d.png']")
    for key in ("Alt+2", "Enter"):
        other.keyboard.press(key)
    expect(page.locator("[value=done]")).to_have_text("Yours 3")

    page.goto((tmp_path / "6.html").as_uri())
    expect(page.locator("#name")).to_have_text("e.png")  # not the one that was skipped
    assert violations(page) == {} and page.title() == "Review the drafts"
    page.fill("#search", "5 draft")
    expect(page.locator("#position")).to_have_text("1 of 1")
    table = downloaded(page, tmp_path)
    assert table.name == saved_name(found) != saved_name(found[1:])
    entries = read_captions(table, ReadOptions(), Findings())
    assert {entry.name: entry.captions for entry in entries} == {
        "a.png": ['=["Drâft", "0"]'],
        names[2]: ['=1+1, "Käfer"'],
        "d.png": [HOSTILE],
    }
    with table.open(encoding="utf-8-sig") as file:
        assert not any(cell[:1] == "=" for row in csv.reader(file) for cell in row)


def test_a_projects_page_has_its_examples_and_outlasts_a_renumbering(window, scenes, tmp_path):
    project = shop_of(scenes, tmp_path, 5)
    (project.folder / "instructions.txt").write_text("# Not for them\nName the colour.")
    fsic.suggest(project.folder, out=tmp_path / "page.html")
    page = opened(window, (tmp_path / "page.html").as_uri(), 390)
    guide = page.inner_text("#guide")
    assert "Name the colour." in guide and "A red disc lies" in guide and "Not for" not in guide
    assert violations(page) == {} and page.evaluate("document.documentElement.scrollWidth") == 390
    name = page.inner_text("#name")
    write(page, "A vase")
    table = downloaded(page, tmp_path)

    (other,) = {"3.png", "4.png"} - {name}
    for old, new in ((name, "x.png"), (other, name), ("x.png", other)):
        (project.photos / old).rename(project.photos / new)
    taken_in(project.photos, table)
    assert [item_of(project, one).texts(FIELDS) for one in (name, other)] == [
        {},
        {"title": "A vase"},
    ]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_the_report_shows_the_least_certain_drafts_first(window, scenes, tmp_path, width, scheme):
    texts = {"title": "A thing", "alt text": "A thing is there.", "keywords": "shape, thing"}
    with tutor_server(lambda body: reply(body, texts)) as (flags, _):
        project = tutored(shop_of(scenes, tmp_path, 7), flags[1])
        for number, confidence in ((3, 0.8), (4, 0.2), (5, 0.9), (6, 0.9)):
            for field in FIELDS:
                set_cell(project, f"{number}.png", field, confidence=confidence, out_of_shape=False)
        set_cell(project, "5.png", "title", out_of_shape=True)
        set_cell(project, "6.png", "keywords", judged="shape, thing", marks=[["thing", HOSTILE]])
        typed(project, "6.png", "Mine", field="title")
        report = fsic.report(project.folder, out=tmp_path / "report.html")
    page = window.new_page()
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)
    page.goto(report.as_uri())
    cards = page.locator(".cards").first.locator(".card")
    expect(cards.locator("> small")).to_have_text(["6.png", "5.png", "4.png", "3.png"])
    expect(cards.first.locator(".line")).to_contain_text([re.compile("title.*Yours"), *FIELDS[1:]])
    expect(cards.locator("mark.false")).to_have_text("thing")
    expect(cards.locator(".bad")).to_contain_text([HOSTILE, "lacks the shape"])
    assert violations(page) == {} and page.evaluate("document.documentElement.scrollWidth") == width
    ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.search(r"\d+", ground)[0]) < 64) == (scheme == "dark")
