"""The review page in a real browser, with the real command behind it."""

import csv
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from fairseq_fsic.api.review_file import render_review
from playwright.sync_api import expect

from fairseq_fsic.api.suggesting import Suggestion, saved_name
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.tutor.address import Address
from tests.project.folders import captions
from tests.project.test_following import typed
from tests.serving.browser import PATIENCE, browser_window, violations
from tests.serving.pages import page_of, project_of
from tests.serving.servers import until
from tests.tutor.mock import tutor_server

expect.set_options(timeout=PATIENCE)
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


def opened(window, url, width=1280):
    page = window.new_page()
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(url)
    expect(page.locator("#name")).to_contain_text(".png")
    return page


def write(page, text):
    page.click("#box", click_count=3)
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def accept(page, text):
    name = page.inner_text("#name")
    write(page, text)
    page.click("#accept")
    expect(page.locator("#name")).not_to_have_text(name)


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
        expect(page.locator("#whose")).to_have_text("Draft by the untrained model")
        for number in (1, 2):
            for _ in range(6 - number):
                accept(page, truth[page.inner_text("#name")])
            expect(page.locator(".first:visible")).to_have_attribute(
                "id", "learn" if number == 1 else re.compile("accept|caption")
            )
            page.click("#learn")
            expect(page.locator("#outcome")).to_contain_text(
                f"has learned from {4 * number + 1} of"
            )
            # The untouched draft gives way to the new model's.
            expect(page.locator("#whose")).to_contain_text(f"(model {number})")
            assert "scores" not in page.inner_text("#status")
        page.click("#caption")
        expect(page.locator("#outcome")).to_contain_text("Wrote")
        page.click("text=Least certain")
        drafts = Project(tmp_path / "photos.fsic").store.items(
            "caption IS NULL", order="confidence"
        )
        expect(page.locator("#name")).to_have_text(drafts[0].name)
        expect(page.locator("#box")).to_have_value(drafts[0].draft)
        assert [one.author[-9:] for one in drafts] == ["(model 2)"] * 3
        page.click("#hand-out")
        page.click("#sidecars")
        expect(page.locator("#written")).to_contain_text("Wrote 12.")
        page.close()
    written = read_captions(photos, ReadOptions(), Findings())  # which leaves drafts out
    assert {e.name: e.captions for e in written if e.captions} == {
        name: [text] for name, text in truth.items() if name not in [one.name for one in drafts]
    }


def test_editing_with_the_mouse_and_the_keyboard(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A red circle sits here.", HOSTILE])
    with page_of(project) as url:
        page = opened(window, url)
        box, first = page.locator("#box"), page.inner_text("#name")
        assert page.locator("mark").all_inner_texts() == ["circle"]
        spot = page.locator("mark").bounding_box()
        page.mouse.dblclick(spot["x"] + 5, spot["y"] + 5)
        page.keyboard.type("square")
        page.keyboard.press("End")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("It is big.")
        mine = "A red square sits here.\nIt is big."
        page.click("#drafts button >> nth=1")
        expect(box).to_have_value(HOSTILE)
        page.keyboard.press("Control+z")
        expect(box).to_have_value(mine)

        # While an input method composes, Enter is its own.
        window.new_cdp_session(page).send(
            "Input.imeSetComposition", {"text": "ね", "selectionStart": 1, "selectionEnd": 1}
        )
        box.dispatch_event("keydown", {"key": "Enter", "isComposing": True, "bubbles": True})
        page.keyboard.insert_text("猫")
        page.keyboard.press("Enter")
        expect(page.locator("#name")).not_to_have_text(first)
        second = page.inner_text("#name")
        page.keyboard.type("!")  # the caret is after the draft
        expect(box).to_have_value("A red circle sits here.!")
        page.keyboard.press("Alt+s")
        expect(page.locator("#notice")).to_contain_text("removed your caption")
        page.keyboard.press("Alt+s")
        page.click("#undo")
        page.click("#undo")
        expect(page.locator("#name")).to_have_text(second)
        saved(page)
        assert captions(project, "caption NOT NULL OR skipped") == {
            first: f"{mine}猫",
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
    project = project_of(scenes, tmp_path, ["A draft."])
    with page_of(project) as url:
        first, second = opened(window, url), opened(window, url)
        second.route("**/items*", lambda route: route.abort())  # so it does not see the other's
        write(first, "One")
        saved(first)
        write(second, "Two")
        expect(second.locator("#notice")).to_contain_text("This replaced “One”")
        expect(first.locator("#box")).to_have_value("Two")
        first.click("#history summary")
        expect(first.locator("#versions li")).to_contain_text(["Two", "One"])
    for page, text in ((first, "Three"), (second, "Four")):
        write(page, text)
        expect(page.locator("#saved")).to_contain_text("Not saved yet")
        # A closing tab may live long enough to reach the next server.
        page.evaluate("() => { window.fetch = () => new Promise(() => {}); }")
        page.close()
    with page_of(project, int(re.search(r":(\d+)/", url)[1])):
        page = opened(window, url)
        saved(page)
        page.close()
    edits = [row["caption"] for row in project.store.query("SELECT caption FROM edits")]
    assert [*captions(project).values()] == ["Four"] and edits == ["One", "Two", "Three", "Four"]


def test_only_a_deliberate_act_accepts_and_undo_brings_back_what_was_lost(window, scenes, tmp_path):
    typed(project := project_of(scenes, tmp_path, ["A red circle.", "Another."]), "0.png", "Mine")
    with page_of(project) as url:
        page = opened(window, url)
        page.evaluate("refresh().then(loadOverview)")  # their lines move the buttons down
        for button, position in (("#accept", "2 of 5"), ("#skip", "3 of 5")):
            page.click(button)
            expect(page.locator("#position")).to_have_text(position)
            page.hover(button)  # the second click of a double click falls on the next image
            page.mouse.down(click_count=2)
            page.mouse.up(click_count=2)
        for key in ("Space", "PageDown"):
            page.keyboard.press(key)
        page.click("#drafts button")
        saved(page)
        assert (project.store.count("caption NOT NULL"), project.store.count("skipped")) == (2, 1)
        page.click("[value=done]")
        expect(page.locator("#box")).to_have_value("Mine")
        expect(page.locator("#box")).to_be_focused()
        for part in ("Some", "thing ", "else"):  # pauses in typing are one version
            page.keyboard.press("Control+a" if part == "Some" else "End")
            page.keyboard.type(part)
            saved(page)
            page.evaluate("loadShown()")  # as it does every second
        page.click("#history summary")
        expect(page.locator("#versions li")).to_contain_text(["Something else", "Mine"])
        assert page.locator("#versions li").count() == 2
        page.click("#drafts button >> nth=1")
        page.click("#undo")
        expect(page.locator("#box")).to_have_value("Mine")
        write(page, "x" * 20_001)
        expect(page.locator("#notice")).to_contain_text("20,000 characters")
        saved(page)
        page.close()
    assert captions(project)["0.png"] == "Mine" and len(captions(project)) == 2


@pytest.mark.parametrize("width", [1280, 360])
def test_finding_and_changing_many_at_once(window, scenes, tmp_path, width):
    project = project_of(scenes, tmp_path, ["A shelf, easy to install."], 30)
    typed(project, "0.png", "A shelf of oak.")
    odd = project.store.items("name IN (?, ?)", b"17.png", b"23.png")
    for item in odd:
        item.drafts, item.author = [{"text": "A Käfer.", "doubtful": []}], "big (tutor)"
    project.store.save(odd)
    with page_of(project) as url:
        page = opened(window, url, width)
        page.fill("#search", "KÄFER")
        page.click("[value=grid]")
        expect(page.locator("#cards b")).to_have_text(["17.png", "23.png"])
        assert violations(page) == {}
        page.click("#cards button >> nth=1")
        page.reload()
        expect(page.locator("#name")).to_have_text("23.png")
        page.fill("#search", "")
        expect(page.locator("#position")).to_have_text("17 of 30")
        expect(page.locator("#strip .current img")).to_have_attribute("alt", "23.png")
        page.click("[value=list]")
        expect(page.locator("#cards .current")).to_be_in_viewport()
        page.select_option("#author", "person")
        expect(page.locator("#cards b")).to_have_text(["0.png"])
        page.select_option("#author", "")

        page.click("#phrases button >> text=easy to install")
        expect(page.locator("#listed")).to_have_text("27 images")
        page.click("#many")
        page.fill("#find", ", easy to install")
        page.select_option("#match", "text")
        expect(page.locator("#count")).to_have_text(
            "This changes 27 drafts and 0 of your captions."
        )
        assert (
            violations(page) == {}
            and page.inner_text("#preview del >> nth=0") == ", easy to install"
        )
        page.click("#apply")
        expect(page.locator("#notice")).to_contain_text("Changed 27")
        assert project.store.count("instr(drafts, 'A shelf.') AND caption IS NULL") == 27
        page.fill("#search", "")
        expect(page.locator("#listed")).to_have_text("29 images")
        page.click("#cards input >> nth=0")
        page.click("#cards input >> nth=2", modifiers=["Shift"])
        page.click("#accept-many")
        expect(page.locator("[value=done]")).to_have_text("Yours 4")
        for count in (3, 27):
            page.click("#undo")
            expect(page.locator("#notice")).to_contain_text(f"Undid the change of {count} captions")
        assert project.store.count("instr(drafts, 'install')") == 28 and len(captions(project)) == 1
        page.close()


def test_tags_are_completed_and_renamed_with_their_counts(window, scenes, tmp_path):
    with page_of(project := project_of(scenes, tmp_path, ["circle, black background"])) as url:
        page = opened(window, url)
        expect(page.locator("#tags option")).to_have_count(2)
        write(page, "square, bl")
        expect(page.locator("#completions")).to_have_text("black background 6")
        page.keyboard.press("Tab")
        expect(page.locator("#box")).to_have_value("square, black background")
        page.click("#many")
        page.select_option("#action", "rename")
        page.fill("#find", "black background")
        page.fill("#by", "dark")
        page.click("#apply")
        expect(page.locator("#box")).to_have_value("square, dark")
        page.close()
    assert sorted(item.caption or item.draft for item in project.store.items()) == [
        "circle, dark"
    ] * 5 + ["square, dark"]


def test_it_says_what_has_happened_to_the_files(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."], 2)
    typed(project, "0.png", "Mine")
    (project.photos / "0.txt").write_text("Theirs")
    with page_of(project, tutor=None) as url:
        page = opened(window, url)
        page.route(
            "**/items",
            lambda route: route.continue_(post_data=route.request.post_data_json | {"next": []}),
        )
        (project.photos / "broken.png").write_text("no picture")
        expect(page.locator("[value=all]")).to_have_text("All 3")
        page.click("#strip [title='broken.png']")
        expect(page.locator("#unreadable")).to_contain_text("not an image")
        page.click("#hand-out")
        expect(page.locator("#lacking")).to_contain_text("1 image")
        page.click("#sidecars")
        expect(page.locator("#written")).to_contain_text("1 were changed here and in their file")
        page.keyboard.press("Escape")
        page.click("[value=disputed]")
        page.click("#take-other")
        expect(page.locator("[value=disputed]")).to_have_text("Two versions 0")
        assert captions(project) == {"0.png": "Theirs"}
        page.close()


def test_a_tutor_drafts_ahead_and_sees_each_correction(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 20)
    with tutor_server() as (flags, requests):
        Address.named(flags[1], "big").remember(project)
        with page_of(project, tutor="big (tutor)") as url:
            page = opened(window, url)
            expect(page.locator("#whose")).to_have_text("Draft by big (tutor)")
            for number in range(6):
                expect(page.locator("#box")).to_have_value(re.compile("a drawing called"))
                accept(page, f"No drawing, number {number}.")
            until(
                lambda: "Corrected: No drawing, number 4." in requests[-1]["messages"][0]["content"]
            )
            assert project.store.count("author = 'big (tutor)'") < 20
            page.click("#instruct")
            page.fill("#instructions", "Count the corners.")
            assert violations(page) == {}
            page.click("#rewrite")
            expect(page.locator("#outcome")).to_have_text("Wrote 14 drafts.")
            assert all(
                body["messages"][0]["content"].endswith("corners.") for body in requests[-14:]
            )
            page.close()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_it_passes_axe_and_fits_its_window(window, scenes, tmp_path, width, scheme):
    with page_of(project_of(scenes, tmp_path, ["A red circle.", "x" * 200])) as url:
        page = opened(window, url)
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=scheme)
        assert violations(page) == {}
        assert page.evaluate("document.documentElement.scrollWidth") == width
        header, photo = (page.locator(part).bounding_box() for part in ("header", "#photo"))
        assert photo["y"] >= header["y"] + header["height"] - 1 and photo["width"] > width / 2
        page.click("#accept")
        expect(page.locator("#photo")).to_be_in_viewport(ratio=0.9)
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
