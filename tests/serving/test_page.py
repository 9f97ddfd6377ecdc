"""The review page in a real browser, with the real command behind it."""

import csv
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from fairseq_fsic.api.review_file import render_review, saved_name
from fairseq_fsic.api.suggestions import Suggestion
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.serving.desk import Desk
from tests.serving.browser import browser_window, violations
from tests.serving.desks import desk_of, page_of

expect.set_options(timeout=180_000)
HOSTILE = '</textarea></script><img src=x onerror="document.title = 1">'


@pytest.fixture(scope="module")
def window():
    with browser_window() as window:
        yield window


@contextmanager
def command(*arguments):
    words = [sys.executable, "-m", "fairseq_fsic", "review", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http\S+", line)))
        finally:
            server.kill()


def opened(window, url):
    page = window.new_page()
    page.goto(url)
    expect(page.locator("#name")).to_contain_text(".png")
    return page


def write(page, text):
    page.click("#box", click_count=3)
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def saved(page):
    expect(page.locator("#saved")).to_have_text("All saved")


def test_from_a_bare_folder_through_two_rounds_to_captions(window, scenes, tiny_model, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    truth = {}
    for name, caption in list(csv.reader((scenes / "pairs.csv").open()))[1:]:
        truth.setdefault(shutil.copy(scenes / "images" / name, photos / name).name, caption)
    flags = "--encoder pixels --device cpu --recipe pretrained --scale 2 --lr 0.02 --decode-beam 4"
    with command(photos, "--pretrained-model", tiny_model(), *flags.split()) as url:
        page = opened(window, url)
        expect(page.locator("#drafts button").first).to_be_visible()
        for number in (1, 2):
            for _ in range(5 - number // 2):
                write(page, truth[page.inner_text("#name")])
                page.click("#accept")
            page.click("#learn")
            expect(page.locator("#score")).to_contain_text(
                f"Round {number} learned from {4 * number}"
            )
            expect(page.locator("#score")).to_contain_text("on 1 kept aside, too few to be sure")
        page.click("#caption")
        expect(page.locator("#job")).to_be_hidden()
        page.click("text=Least certain")
        expect(page.locator("#whose")).to_contain_text("The model’s draft")
        drafts = Desk(tmp_path / "photos.fsic").images("caption IS NULL", "confidence")
        expect(page.locator("#name")).to_have_text(drafts[0]["name"])
        assert [one["drafted_by"] for one in drafts] == [2] * 3
        page.click("#hand-out")
        page.click("#sidecars")
        expect(page.locator("#written")).to_contain_text("Wrote 12.")
        page.close()
    written = read_captions(photos, ReadOptions(), Findings())  # which leaves drafts out
    assert {e.name: e.captions for e in written if e.captions} == {
        name: [text] for name, text in truth.items() if name not in [one["name"] for one in drafts]
    }


def test_editing_with_the_mouse_and_the_keyboard(window, scenes, tmp_path):
    desk = desk_of(scenes, tmp_path, ["A red circle sits here.", HOSTILE])
    with page_of(desk) as url:
        page = opened(window, url)
        box, first = page.locator("#box"), page.inner_text("#name")
        assert page.locator("mark").all_inner_texts() == ["circle"]
        spot = page.locator("mark").bounding_box()
        page.mouse.dblclick(spot["x"] + 5, spot["y"] + 5)
        page.keyboard.type("square")
        page.keyboard.press("End")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("It is big.")
        typed = "A red square sits here.\nIt is big."
        page.click("#drafts button >> nth=1")
        expect(box).to_have_value(HOSTILE)
        page.keyboard.press("Control+z")
        expect(box).to_have_value(typed)

        # While an input method composes, Enter is its own.
        window.new_cdp_session(page).send(
            "Input.imeSetComposition", {"text": "ね", "selectionStart": 1, "selectionEnd": 1}
        )
        box.dispatch_event("keydown", {"key": "Enter", "isComposing": True, "bubbles": True})
        page.keyboard.insert_text("猫")
        page.keyboard.press("Enter")
        second = page.inner_text("#name")
        page.keyboard.type("!")  # the caret is after the draft
        expect(box).to_have_value("A red circle sits here.!")
        page.keyboard.press("Alt+s")
        page.keyboard.press("Alt+s")
        page.click("#undo")
        page.click("#undo")
        expect(page.locator("#name")).to_have_text(second)
        saved(page)
        assert {
            one["name"]: one["caption"] for one in desk.images("caption NOT NULL OR skipped")
        } == {
            first: f"{typed}猫",
            second: "A red circle sits here.!",
        }

        low = box.bounding_box()["height"]
        write(page, "שלום עולם\n" * 12)
        assert box.bounding_box()["height"] > 2 * low and box.evaluate(
            "box => box.matches(':dir(rtl)')"
        )
        page.click("#photo")
        before = page.evaluate("document.getElementById('frame').scrollLeft")
        page.mouse.down()
        page.mouse.move(100, 300, steps=3)
        page.mouse.up()
        assert page.evaluate("document.getElementById('frame').scrollLeft") > before > 0
        assert page.title() == "photos"
        page.close()


def test_two_tabs_a_reload_and_a_dead_server_lose_nothing(window, scenes, tmp_path):
    desk = desk_of(scenes, tmp_path, ["A draft."])
    with page_of(desk) as url:
        first, second = opened(window, url), opened(window, url)
        second.route("**/state*", lambda route: route.abort())  # so it does not see the other's
        write(first, "One")
        saved(first)
        write(second, "Two")
        expect(second.locator("#notice")).to_contain_text("Another tab had written “One”")
        expect(first.locator("#box")).to_have_value("Two")
        first.click("#history summary")
        expect(first.locator("#versions li")).to_contain_text(["Two", "One"])
        second.close()
    write(first, "Three")
    expect(first.locator("#saved")).to_contain_text("Not saved yet")
    first.close()
    with page_of(desk, int(re.search(r":(\d+)/", url)[1])):
        page = opened(window, url)
        saved(page)
        page.close()
    assert [one["caption"] for one in desk.images("caption NOT NULL")] == ["Three"]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_it_passes_axe_and_fits_its_window(window, scenes, tmp_path, width, scheme):
    with page_of(desk_of(scenes, tmp_path, ["A red circle.", "x" * 200])) as url:
        page = opened(window, url)
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=scheme)
        assert violations(page) == {}
        assert page.evaluate("document.documentElement.scrollWidth") == width
        header, photo = (page.locator(part).bounding_box() for part in ("header", "#photo"))
        assert photo["y"] >= header["y"] + header["height"] - 1 and photo["width"] > width / 2
        page.click("#hand-out")
        assert violations(page) == {}
        page.close()


def test_the_page_as_a_file_keeps_its_edits_and_saves_a_table(window, scenes, tmp_path):
    names = ["a.png", "b.png", '=c, "猫".png', "d.png", "e.png", "f.png"]
    picture = str(scenes / "images" / "test-0.png")
    found = [
        Suggestion(name, picture, [f'["Draft", "{i}"]', HOSTILE]) for i, name in enumerate(names)
    ]
    for count in (5, 6):
        (tmp_path / f"{count}.html").write_text(render_review(found[:count]), "utf-8")
    page, other = (opened(window, (tmp_path / "5.html").as_uri()) for _ in range(2))
    for key in ("Enter", "Alt+s", "Control+a"):
        page.keyboard.press(key)
    page.keyboard.type('=1+1, "Käfer"')
    page.keyboard.press("Enter")
    other.click("#strip [title='d.png']")
    for key in ("Alt+2", "Enter"):
        other.keyboard.press(key)
    expect(page.locator("[value=done]")).to_have_text("Yours 3")

    page.goto((tmp_path / "6.html").as_uri())
    expect(page.locator("#name")).to_have_text("e.png")  # not the one that was skipped
    assert violations(page) == {} and page.title() == "Review the drafts"
    with page.expect_download() as download:  # as on a Russian keyboard, with Caps Lock
        page.dispatch_event("#box", "keydown", {"key": "Ы", "code": "KeyS", "ctrlKey": True})
    assert download.value.suggested_filename == saved_name(found) != saved_name(found[1:])
    download.value.save_as(table := tmp_path / "reviewed.csv")
    entries = read_captions(table, ReadOptions(), Findings())
    assert {entry.name: entry.captions for entry in entries} == {
        "a.png": ['["Draft", "0"]'],
        names[2]: ['=1+1, "Käfer"'],
        "d.png": [HOSTILE],
    }
    assert not any(cell[:1] == "=" for row in csv.reader(table.open()) for cell in row)
