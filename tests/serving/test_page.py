"""The review page in a real browser."""

import csv
import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect

from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import follow_photos
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from tests.project.folders import captions, draft_all, item_of, photos_in, rows_of, taken_in, typed
from tests.serving.browser import accept, notice, opened, saved, violations, write
from tests.serving.pages import (
    FIELDS,
    HOSTILE,
    page_of,
    project_of,
    set_cell,
    shop_of,
    texts,
    tutored,
)
from tests.serving.servers import until
from tests.tutor.mock import tutor_server


@contextmanager
def command(*arguments):
    words = [sys.executable, "-m", "fairseq_fsic", "review", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http\S+", line)))
        finally:
            server.kill()


def port_of(url):
    return int(re.search(r":(\d+)/", url)[1])


def are_drawn(page, selector):
    images = page.locator(selector)
    until(lambda: images.evaluate_all("all => all.length && all.every(one => one.complete)"))
    return images.evaluate_all("all => all.every(one => one.naturalWidth > 0)")


def test_from_a_bare_folder_through_learning_to_captions(window, scenes, tiny_model, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    truth = {}
    for name, caption in list(csv.reader((scenes / "pairs.csv").open()))[1:]:
        truth.setdefault(shutil.copy(scenes / "images" / name, photos / name).name, caption)
    flags = "--encoder pixels --device cpu --recipe pretrained --scale 2 --lr 0.02 --decode-beam 4"
    with command(photos, "--pretrained-model", tiny_model(), *flags.split()) as url:
        page = opened(window, url)
        expect(page.locator(".whose")).to_have_text("Draft by the untrained model")
        for _ in range(5):
            accept(page, truth[page.inner_text("#name")])
        expect(page.locator(".first:visible")).to_have_attribute("id", "learn")
        page.click("#learn")
        expect(page.locator("#outcome")).to_contain_text("learned from 5 of")
        # The untouched draft gives way to the new model's.
        expect(page.locator(".whose")).to_contain_text("(model 1)")
        assert "scores" not in page.inner_text("#status")
        page.click("#caption")
        expect(page.locator("#outcome")).to_contain_text("Wrote")
        page.click("text=Least certain")
        drafted = Project(tmp_path / "photos.fsic").store.items("unwritten")
        least = min(drafted, key=lambda item: item.cells[""].trust)
        expect(page.locator("#name")).to_have_text(least.name)
        expect(page.locator(".box")).to_have_value(least.cells[""].draft)
        assert [item.cells[""].author[-9:] for item in drafted] == ["(model 1)"] * 7
        page.click("#hand-out")
        page.click("#sidecars")
        expect(page.locator("#written")).to_have_text("Wrote 12 files.")
    written = read_captions(photos, ReadOptions(), Findings())  # which leaves drafts out
    own = truth.keys() - {item.name for item in drafted}
    assert {e.name: e.captions for e in written if e.captions} == {n: [truth[n]] for n in own}


def test_editing_with_the_mouse_and_the_keyboard(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A red circle sits here.", HOSTILE])
    with page_of(project) as url:
        page = opened(window, url)
        box, first = page.locator(".box"), page.inner_text("#name")
        assert page.locator("mark").all_inner_texts() == ["circle"]
        spot = page.locator("mark").bounding_box()
        page.mouse.dblclick(spot["x"] + 5, spot["y"] + 5)
        page.keyboard.type("square")
        page.keyboard.press("End")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("It is big.")
        mine = "A red square sits here.\nIt is big."
        page.click(".drafts button >> nth=1")
        expect(box).to_have_value(HOSTILE)
        page.keyboard.press("Control+z")
        expect(box).to_have_value(mine)

        # While an input method composes, Enter is its own.
        composition = {"text": "ね", "selectionStart": 1, "selectionEnd": 1}
        window.new_cdp_session(page).send("Input.imeSetComposition", composition)
        box.dispatch_event("keydown", {"key": "Enter", "isComposing": True, "bubbles": True})
        page.keyboard.insert_text("猫")
        page.keyboard.press("Enter")
        expect(page.locator("#name")).not_to_have_text(first)
        second = page.inner_text("#name")
        page.keyboard.type("!")  # the caret is after the draft
        expect(box).to_have_value("A red circle sits here.!")
        page.keyboard.press("Alt+s")
        expect(page.locator("[value=skipped]")).to_have_text("Skipped 1")
        page.click("#undo")
        expect(page.locator("#name")).to_have_text(second)
        saved(page)
        found = captions(project, "captioned OR skipped")
        assert found == {first: f"{mine}猫", second: "A red circle sits here.!"}
        assert not project.store.count("skipped")

        low = box.bounding_box()["height"]
        write(page, "שלום עולם\n" * 12)
        assert box.bounding_box()["height"] > 2 * low
        assert box.evaluate("box => box.matches(':dir(rtl)')")
        page.click("#photo")
        before = page.evaluate("frame.scrollLeft")
        page.mouse.down()
        page.mouse.move(100, 300, steps=3)
        page.mouse.up()
        assert page.evaluate("frame.scrollLeft") > before > 0
        assert page.title() == "photos"


def test_two_tabs_a_reload_and_a_dead_server_lose_nothing(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."])
    with page_of(project) as url:
        first, second = opened(window, url), opened(window, url)
        second.evaluate("() => { store.items = async () => []; }")  # so it misses the other's text
        write(first, "One")
        saved(first)
        write(second, "Two")
        notice(second, "This replaced “One”")
        expect(first.locator(".box")).to_have_value("Two")
        first.click(".history summary")
        expect(first.locator(".history li")).to_contain_text(["Two", "One"])
    for page, text in ((first, "Three"), (second, "Four")):
        write(page, text)
        expect(page.locator("#saved")).to_contain_text("Not saved yet")
        # A closing tab may live long enough to reach the next server.
        page.evaluate("() => { window.fetch = () => new Promise(() => {}); }")
        page.close()
    with page_of(project, port_of(url)):
        saved(opened(window, url))
    history = [row["text"] for row in project.store.query("SELECT text FROM history")]
    assert [*captions(project).values()] == ["Four"] and history == ["One", "Two", "Three", "Four"]


def test_undo_and_redo_survive_a_reload_another_tab_and_a_dead_server(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."])
    with page_of(project) as url:
        page = opened(window, url)
        name = page.inner_text("#name")
        accept(page, "Mine")
        saved(page)
        other = opened(window, url)
        expect(other.locator("#undo")).to_be_disabled()
        theirs = {other.inner_text("#name"): "Theirs"}
        accept(other, "Theirs")
        saved(other)
        other.close()
        for button, said, own in (("#undo", "Undid", {}), ("#redo", "Redid", {name: "Mine"})):
            page.reload()
            page.click(button)
            notice(page, said)
            assert captions(project) == theirs | own
    write(page, "Later")
    page.click("#undo")
    notice(page, "that was not done")
    with page_of(project, port_of(url)):
        saved(page)
        assert captions(project) == theirs | {name: "Later"}
        page.click("#undo")
        expect(page.locator(".box")).to_have_value("Mine")


def test_only_a_deliberate_act_accepts_a_draft(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A red circle.", "A red disc."], 8)
    with page_of(project) as url:
        page = opened(window, url)
        page.evaluate("refresh().then(loadOverview)")  # their lines move the buttons down
        page.evaluate("() => { window.time = Date.now() + 1000; Date.now = () => time; }")
        page.keyboard.press("Enter")
        expect(page.locator("#position")).to_have_text("2 of 8")
        page.keyboard.press("Enter")  # no time has passed, so nobody has seen this one
        for button, position in (("#accept", "3 of 8"), ("#skip", "4 of 8")):
            page.evaluate("time += 1000")
            page.click(button)
            expect(page.locator("#position")).to_have_text(position)
            page.evaluate("time += 1000")
            page.hover(button)  # the second click of a double click falls on the next image
            page.mouse.down(click_count=2)
            page.mouse.up(click_count=2)
        for key in ("Space", "PageDown"):
            page.keyboard.press(key)
        expect(page.locator("#position")).to_have_text("5 of 8")
        page.click(".drafts button")
        saved(page)
        assert (project.store.count("captioned"), project.store.count("skipped")) == (2, 1)

        # Typing that happens to give another of the drafts is the person's own.
        page.keyboard.press("PageDown")
        expect(page.locator("#position")).to_have_text("6 of 8")
        write(page, "A red disc.")
        saved(page)
        assert captions(project)[page.inner_text("#name")] == "A red disc."

        page.click("[value=grid]")
        page.click("#select-all")
        page.dblclick("#accept-many")
        expect(page.locator("[value=todo]")).to_have_text("To do 0")
        notice(page, "Accepted 4 captions")


def test_a_text_that_is_typed_over_is_an_earlier_version(window, scenes, tmp_path):
    typed(project := project_of(scenes, tmp_path, ["A red circle.", "Another."]), "0.png", "Mine")
    with page_of(project) as url:
        page = opened(window, url)
        page.click("[value=done]")
        expect(page.locator(".box")).to_have_value("Mine")
        expect(page.locator(".box")).to_be_focused()
        for part in ("Some", "thing ", "else"):  # pauses in typing are one version
            page.keyboard.press("Control+a" if part == "Some" else "End")
            page.keyboard.insert_text(part)
            saved(page)
            page.evaluate("loadShown()")  # as it does every second
        page.click(".history summary")
        expect(page.locator(".history li")).to_have_text(
            [re.compile("Something else$"), re.compile("Mine$")]
        )
        page.click(".drafts button >> nth=1")
        saved(page)
        for text in ("Something else", "Mine"):
            page.click("#undo")
            expect(page.locator(".box")).to_have_value(text)
        write(page, "x" * 20_001)
        notice(page, "20,000 characters")
        saved(page)
    assert captions(project) == {"0.png": "Mine"}


@pytest.mark.parametrize("width", [1280, 390])
def test_finding_and_changing_many_at_once(window, scenes, tmp_path, width):
    project = project_of(scenes, tmp_path, ["A shelf, easy to install."], 30)
    typed(project, "0.png", "A shelf of oak.")
    for name in ("17.png", "23.png"):
        set_cell(project, name, drafts=["A Käfer."], author="big (tutor)")
    with page_of(project) as url:
        page = opened(window, url, width)
        page.fill("#search", "KAFER")
        page.click("[value=grid]")
        expect(page.locator("#cards .file")).to_have_text(["17.png", "23.png"])
        expect(page.locator("#cards mark.hit")).to_have_text(["Käfer"] * 2)
        assert violations(page) == {}
        page.click("#cards button >> nth=1")
        page.go_back()
        expect(page.locator("#cards .file:visible")).to_have_count(2)
        page.go_forward()
        page.reload()
        expect(page.locator("#name")).to_have_text("23.png")
        page.fill("#search", "")
        expect(page.locator("#position")).to_have_text("17 of 30")
        expect(page.locator("#strip .current img")).to_have_attribute("alt", "23.png")
        page.click("[value=list]")
        expect(page.locator("#cards .current")).to_be_in_viewport()
        if width < 760:
            page.click("#menu")
        page.select_option("#author", "person")
        expect(page.locator("#cards .file")).to_have_text(["0.png"])
        page.select_option("#author", "")

        page.click("#phrases button >> text=easy to install")
        expect(page.locator("#listed")).to_have_text("27 images")
        page.click("#many")
        said = "This changes 27 drafts and 0 of your captions."
        expect(page.locator("#count")).to_have_text(said)
        assert violations(page) == {}
        assert page.inner_text("#preview del >> nth=0") == ", easy to install"
        page.keyboard.press("Enter")
        notice(page, "Changed 27")
        assert [*texts(project).values()].count("A shelf.") == 27 and len(captions(project)) == 1
        page.fill("#search", "")
        expect(page.locator("#listed")).to_have_text("29 images")
        page.click("#cards input >> nth=0")
        page.click("#cards input >> nth=2", modifiers=["Shift"])
        page.click("#accept-many")
        expect(page.locator("[value=done]")).to_have_text("Yours 4")
        for count in (3, 27):
            page.click("#undo")
            notice(page, f"Undid the change of {count} images")
    assert [*texts(project).values()].count("A shelf, easy to install.") == 27
    assert len(captions(project)) == 1


def test_tags_are_completed_counted_and_renamed(window, scenes, tmp_path):
    with page_of(project := project_of(scenes, tmp_path, ["circle, black background"])) as url:
        page = opened(window, url)
        page.click("#show-tags")
        tags = page.locator("#tag-list li")
        expect(tags).to_have_text(["black background 6", "circle 6"])
        write(page, "square, bl")
        expect(page.locator(".completions")).to_contain_text("black background")
        page.keyboard.press("Tab")
        expect(page.locator(".box")).to_have_value("square, black background")
        expect(tags).to_have_text(["black background 6", "circle 5", "square 1"])
        page.click("#tag-list [value=circle]")
        expect(page.locator("#listed")).to_have_text("5 images with the tag “circle”")
        assert violations(page) == {}
        page.click("#rename-tag")
        page.keyboard.type("disc")
        page.keyboard.press("Enter")
        expect(tags).to_have_text(["black background 6", "disc 5", "square 1"])
        expect(page.locator("#listed")).to_have_text("5 images with the tag “disc”")
    wanted = ["disc, black background"] * 5 + ["square, black background"]
    assert sorted(texts(project).values()) == wanted


def test_it_says_what_has_happened_to_the_files(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."], 2)
    typed(project, "0.png", "Mine")
    (project.photos / "0.txt").write_text("Theirs")
    with page_of(project) as url:
        page = opened(window, url)
        (project.photos / "broken.png").write_text("no picture")
        expect(page.locator("[value=all]")).to_have_text("All 3")
        page.click("#strip [title='broken.png']")
        expect(page.locator("#unreadable")).to_contain_text("not an image")
        page.click("#hand-out")
        expect(page.locator("#lacking")).to_contain_text("1 image")
        page.click("#sidecars")
        expect(page.locator("#written")).to_contain_text("Choose under “Two versions”")
        page.keyboard.press("Escape")
        page.click("[value=disputed]")
        page.click(".dispute .take")
        expect(page.locator("[value=disputed]")).to_have_text("Two versions 0")
        assert captions(project) == {"0.png": "Theirs"}


def test_a_version_with_two_captions_is_taken_as_two(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 2)
    set_cell(project, "0.png", texts=["Mine"], other_versions=[["First.", "Second."]])
    with page_of(project) as url:
        page = opened(window, f"{url}#view=disputed")
        assert violations(page) == {}
        page.click(".dispute .keep")
        expect(page.locator("[value=disputed]")).to_have_text("Two versions 0")
        page.click("#undo")
        page.click(".dispute .take")
        expect(page.locator(".box")).to_have_count(2)
        saved(page)
    cell = item_of(project, "0.png").cells[""]
    assert (cell.texts, cell.other_versions) == (["First.", "Second."], [])


def test_it_asks_about_a_changed_picture_and_attaches_a_caption_again(window, scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."], 4)
    for number in range(3):
        typed(project, f"{number}.png", f"Picture {number}")
    for number in range(2):
        noise = Image.effect_noise((96, 96), 60 + number).convert("RGB")
        noise.save(project.photos / f"{number}.png")
    (project.photos / "2.png").unlink()
    follow_photos(project)
    with page_of(project) as url:
        page = opened(window, f"{url}#view=changed")
        expect(page.locator("#old-texts")).to_have_text("Picture 0")
        assert are_drawn(page, "#picture img") and violations(page) == {}
        sources = page.locator("#picture img").evaluate_all("all => all.map(one => one.src)")
        assert len({page.request.get(source).body() for source in sources}) == 2
        page.click("#same")
        expect(page.locator("#old-texts")).to_have_text("Picture 1")
        page.click("#not-same")
        expect(page.locator("[value=changed]")).to_have_text("Same picture? 0")
        assert captions(project) == {"0.png": "Picture 0"}

        page.click("[value=aside]")
        expect(page.locator("#strip img")).to_have_count(2)
        page.click("#strip [title='2.png']")
        assert are_drawn(page, "#strip img, #photo")
        page.click("#attach")
        page.click("#targets button >> text=3.png")
        notice(page, "3.png has that caption now")
        assert captions(project) == {"0.png": "Picture 0", "3.png": "Picture 2"}
        for count in (2, 2, 3):
            page.evaluate("travel('undo')")
            assert project.store.count("missing AND captioned") == count
        expect(page.locator("[value=changed]")).to_have_text("Same picture? 2")
    assert captions(project) == {} and project.store.count("NOT missing") == 3


def test_one_field_of_three_is_corrected_and_exiftool_reads_all(window, scenes, tmp_path):
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not installed")
    with page_of(project := shop_of(scenes, tmp_path, 4)) as url:
        page = opened(window, url)
        page.keyboard.press("Tab")
        page.keyboard.press("Control+a")
        page.keyboard.insert_text("Crème & <jam> on a plate.")
        drafts = "Draft by a model"
        expect(page.locator(".whose")).to_have_text([drafts, "Yours", drafts])
        assert violations(page) == {}
        page.click("#hand-out")
        page.click("#xmp")
        expect(page.locator("#written")).to_have_text("Wrote 4 files.")
    read = ["exiftool", "-json", "-XMP:all", project.photos / "3.xmp"]
    (found,) = json.loads(subprocess.run(read, capture_output=True, check=True).stdout)
    assert (found["Title"], found["Subject"]) == ("A thing", ["shape", "thing"])
    assert found["AltTextAccessibility"] == "Crème & <jam> on a plate."
    own = item_of(project, "3.png").texts(project.fields)
    assert own == {"alt text": "Crème & <jam> on a plate."}


def test_a_deleted_draft_of_one_field_stays_out_of_the_table(window, scenes, tmp_path):
    with page_of(project := shop_of(scenes, tmp_path, 5)) as url:
        page = opened(window, url)
        name = page.inner_text("#name")
        page.click(".box >> nth=2")
        for key in ("Control+a", "Delete", "Enter"):
            page.keyboard.press(key)
        page.click("#hand-out")
        with page.expect_download() as download:
            page.click("#download")
        (row,) = [row for row in rows_of(download.value.path()) if row["image"] == name]
        assert [row[field] for field in FIELDS] == ["A thing", "A thing is there.", ""]
        assert not item_of(project, name).cells["keywords"].is_models
        page.keyboard.press("Escape")
        page.click("#undo")
        expect(page.locator("#name")).to_have_text(name)
        expect(page.locator(".box >> nth=2")).to_have_value("shape, thing")


def test_a_tutor_drafts_ahead_and_sees_each_correction(window, scenes, tmp_path):
    with tutor_server() as (flags, requests):
        project = tutored(project_of(scenes, tmp_path, [], 1), flags[1])
        photos_in(tmp_path, scenes, 20)
        follow_photos(project)
        with page_of(project, drafts=True) as url:
            page = opened(window, url)
            expect(page.locator(".whose")).to_have_text("Draft by big (tutor)")
            for number in range(7):
                expect(page.locator(".box")).to_have_value(re.compile("a drawing called"))
                accept(page, f"No drawing, number {number}.")
            until(lambda: "No drawing, number 3." in str(requests[-1]))
            assert project.store.count("drafted") < 13
            page.click("#instruct")
            page.fill("#instructions", "Count the corners.")
            assert violations(page) == {}
            page.click("#rewrite")
            expect(page.locator("#outcome")).to_have_text("Wrote the drafts of 13 images.")
            assert all("Count the corners." in str(body) for body in requests[-13:])
            page.click("#report")
            with window.expect_page() as report:
                page.click("#open-report")
            expect(report.value.locator("h2").first).to_contain_text("The drafts")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_it_passes_axe_and_fits_its_window(window, scenes, tmp_path, width, scheme):
    photos = photos_in(tmp_path, scenes)
    (folder := photos / ("a long name of a folder " * 3).strip()).mkdir()
    for file in list(photos.glob("*.png")):
        shutil.move(file, folder)
    draft_all(project := taken_in(photos), "A red circle.", "x" * 200)
    with page_of(project) as url:
        page = opened(window, url, width)
        page.emulate_media(color_scheme=scheme)
        assert violations(page) == {}
        assert page.evaluate("document.documentElement.scrollWidth") == width
        controls, photo = (page.locator(part).bounding_box() for part in ("nav", "#photo"))
        assert controls["y"] + controls["height"] - 1 <= photo["y"] < 700 / 4
        assert photo["width"] > width / 2
        accept(page)
        expect(page.locator("#photo")).to_be_in_viewport(ratio=0.9)
        page.click("[value=grid]")
        is_cut = "one => one.scrollWidth > one.clientWidth"
        cut = [
            page.locator(f"#cards .{part}").first.evaluate(is_cut) for part in ("folder", "file")
        ]
        assert cut == [True, False]
        if width < 760:
            page.click("#menu")
        page.click("#hand-out")
        assert violations(page) == {}
