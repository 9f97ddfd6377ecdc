"""The review page's guards, lists, changes and jobs, without a browser."""

import shutil
import socket
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

import fairseq_fsic as fsic
from fairseq_fsic.api.jobs import Jobs
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import follow_photos
from fairseq_fsic.web import guard
from fairseq_fsic.web.worker import Worker
from tests.commands import refused
from tests.project.folders import captions, item_of, photos_in, rewrite, rows_of, taken_in, typed
from tests.serving.pages import SETTINGS, page_of, project_of, set_cell, shop_of, texts, tutored
from tests.serving.servers import ask, until
from tests.tutor.mock import caption_for, error, reply, tutor_server


class Tab:
    """It asks what the page's scripts ask."""

    def __init__(self, project, url, name="first"):
        self.project, self.url, self.name = project, url, name

    def call(self, path, body=None, method=None):
        status, found = ask(f"{self.url}{path}", body, method)
        assert status == 200, found
        return found

    def id_of(self, name):
        return item_of(self.project, name).id

    def write(self, name, *texts, field="", **more):
        seen = item_of(self.project, name).cells[field].texts
        edit = {"tab": self.name, "cells": {field: {"texts": texts, "seen": seen} | more}}
        return self.call(f"images/{self.id_of(name)}", edit, "PUT")

    def many(self, action, names=None, **more):
        ids = list(map(self.id_of, names)) if names else self.call("ids")
        return self.call("many", {"tab": self.name, "action": action, "ids": ids} | more)["count"]

    def step(self, direction):
        found = self.call(f"steps/{direction}", {"tab": self.name})
        return found["count"], found["left"]

    def listed(self, **wanted):
        ids = self.call(f"ids?{urlencode(wanted)}")
        return [item.name for item in self.project.store.with_ids(ids)]

    def history(self, name):
        return [one["text"] for one in self.call(f"images/{self.id_of(name)}/history")]


@contextmanager
def tab_of(project):
    with page_of(project) as url:
        yield Tab(project, url)


def test_a_body_does_not_wait_for_its_headers_to_be_acknowledged():
    listener, _ = guard.listen("127.0.0.1", 0)
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as served:
        assert served.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_only_the_page_with_the_token_is_answered(scenes, tmp_path):
    def put(text, field="", **headers):
        return ask(f"{url}images/1", {"cells": {field: {"texts": [text]}}}, "PUT", **headers)[0]

    with page_of(project := project_of(scenes, tmp_path, ["A draft."])) as url:
        root = url.rsplit("/", 2)[0]
        assert [ask(f"{root}/{path}")[0] for path in ("", "wrong/", "images/1/large")] == [401] * 3
        assert ask(url, Host="example.test")[0] == 403
        assert put("x", Origin="http://localhost:1") == 403
        assert [put("x" * 20_001), put("\ud800"), put("x", "title")] == [400, 400, 404]
        assert put("a\u3000b\xa0c") == 200
        wrong = ("99/large", "9" * 30 + "/large", "..%2F..%2Fproject/large")
        assert [ask(f"{url}images/{path}")[0] for path in wrong] == [404, 400, 404]
        assert ask(f"{url}images/1/small")[1].startswith(b"\xff\xd8")
    assert captions(project) == {"0.png": "a\u3000b\xa0c"}
    assert rows_of(project.folder / "captions.csv")[0]["caption"] == "a\u3000b\xa0c"


def test_a_caption_goes_to_the_picture_that_was_shown(scenes, tmp_path):
    with page_of(project := project_of(scenes, tmp_path, ["A draft."])) as url:
        ask(f"{url}images/1/large")
        (project.photos / "0.png").rename(project.photos / "-renamed.png")
        (project.photos / "1.png").rename(project.photos / "0.png")
        ask(f"{url}images/1", {"cells": {"": {"texts": ["Mine"]}}}, "PUT")
    assert captions(project) == {"-renamed.png": "Mine"}
    assert rows_of(project.folder / "captions.csv")[0]["image"] == "./-renamed.png"


def test_a_search_goes_by_words_in_any_order_and_without_accents(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [])
    own = ["A café.", "Crème brûlée", "A black and white dog.", "Scattered leaves", "Two cats."]
    for number, text in enumerate([*own, "黒い猫です"]):
        typed(project, f"{number}.png", text)
    wanted = {
        "cafe": [0],
        "Cre\u0300me bru\u0302le\u0301e": [1],
        "dog black": [2],
        '"dog black"': [],
        '"white dog"': [2],
        "cat": [4],
        "scat": [3],  # it is still being typed
        "scat ": [],
        "猫": [5],
        "3.png": [3],
        "' OR 1 --": [],
    }
    with tab_of(project) as tab:
        found = {search: [int(name[0]) for name in tab.listed(search=search)] for search in wanted}
    assert found == wanted


def test_a_parent_folder_is_offered_and_lists_all_below_it(scenes, tmp_path):
    photos = photos_in(tmp_path, scenes, 4)
    for number, folder in enumerate(["2020/may", "2020/june", "2020s"]):
        (photos / folder).mkdir(parents=True)
        shutil.move(photos / f"{number}.png", photos / folder)
    with tab_of(taken_in(photos)) as tab:
        assert tab.call("overview")["folders"] == ["2020", "2020/june", "2020/may", "2020s"]
        assert tab.listed(folder="2020") == ["2020/june/1.png", "2020/may/0.png"]


def test_false_and_misshapen_drafts_come_first(scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."])
    set_cell(project, "0.png", confidence=0.9)
    set_cell(project, "1.png", confidence=0.1)
    set_cell(project, "2.png", confidence=0.99, out_of_shape=True)
    set_cell(project, "3.png", confidence=0.99, judged="A draft.", marks=[["A draft.", "no"]])
    set_cell(project, "4.png", texts=["X. Y."], judged="X. Y.", marks=[["X.", ""], ["Y.", ""]])
    with tab_of(project) as tab:
        assert tab.listed(view="unsure") == [f"{number}.png" for number in (4, 3, 2, 1, 5, 0)]
        assert tab.listed(view="todo")[:2] == ["3.png", "2.png"]
        tab.write("4.png", "X. Y.", accepts=True)
        tab.write("3.png", "A better one.")
        assert tab.listed(view="unsure")[0] == "2.png"


def test_a_replacement_reaches_every_caption_of_an_image(scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A man sits."], 2)
    set_cell(project, "0.png", texts=["A dog.", "A man and a dog."])
    with tab_of(project) as tab:
        assert tab.many("replace", find="man", by="boy") == 2
    assert item_of(project, "0.png").cells[""].texts == ["A dog.", "A boy and a dog."]
    assert captions(project).keys() == {"0.png"} and texts(project)["1.png"] == "A boy sits."


def test_tags_change_as_was_said_and_are_counted(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 5)
    for number, tags in enumerate(["tree; Dog", "sky; dog; cat", "dog"]):
        typed(project, f"{number}.png", tags)
    set_cell(project, "2.png", drafts=["dog"], author="a model")
    set_cell(project, "3.png", drafts=["sun"], author="a model")
    with tab_of(project) as tab:
        assert tab.call("tags")[:2] == [["dog", 3], ["cat", 1]]
        assert tab.listed(tag="DOG") == ["0.png", "1.png", "2.png"]
        assert tab.many("tag", ["3.png", "4.png"], field="", by="person, photo") == 2
        assert tab.many("tag", field="", find="dog") == 3
    assert [*texts(project).values()] == [
        *("tree", "sky; cat", ""),
        *("sun; person; photo", "person; photo"),
    ]


def test_a_change_of_one_field_leaves_the_others(scenes, tmp_path):
    with tab_of(project := shop_of(scenes, tmp_path, 4)) as tab:
        assert tab.call("overview")["tags"] == ["keywords"]
        assert tab.many("replace", field="title", find="thing", by="vase") == 1
        assert tab.many("accept", field="title") == 1
        assert tab.listed(view="todo") == ["3.png"]
    item = item_of(project, "3.png")
    assert item.texts(project.fields) == {"title": "A vase"}
    assert item.cells["alt text"].draft == "A thing is there."


def test_undo_and_redo_are_each_tabs_own_and_outlast_the_server(scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."], 3)
    with tab_of(project) as tab:
        other = Tab(project, tab.url, "second")
        tab.write("0.png", "Mine")
        assert tab.many("accept") == 2
        other.write("1.png", "Theirs")
    with tab_of(project) as tab:
        assert tab.step("undo") == (1, 1)
        assert captions(project) == {"0.png": "Mine", "1.png": "Theirs"}
        assert [tab.step("undo"), tab.step("undo")] == [(1, 0), (0, 0)]
        assert captions(project) == {"1.png": "Theirs"} and tab.history("0.png") == ["Mine"]
        assert [tab.step("redo"), tab.step("redo")] == [(1, 0), (1, 1)]
        assert captions(project) == {"0.png": "Mine", "1.png": "Theirs", "2.png": "A draft."}
        tab.step("undo")
        tab.write("0.png", "New")
        assert tab.step("redo") == (0, 0)


def test_undo_brings_back_the_version_that_was_turned_down(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 1)
    set_cell(project, "0.png", texts=["Mine"], other_versions=[["Theirs"]])
    with tab_of(project) as tab:
        tab.write("0.png", "Mine", settles=True)
        assert tab.listed(view="disputed") == [] and "Theirs" in tab.history("0.png")
        tab.step("undo")
    assert item_of(project, "0.png").cells[""].other_versions == [["Theirs"]]


def test_a_caption_is_attached_only_from_a_gone_image_to_one_that_is_there(scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."], 3)
    for name in ("0.png", "1.png"):
        typed(project, name, f"About {name}")
    aside = item_of(project, "0.png").id
    with tab_of(project) as tab:
        target = f"images/{tab.id_of('1.png')}/attach"
        assert ask(f"{tab.url}{target}", {"aside": aside})[0] == 400
        (project.photos / "0.png").unlink()
        until(lambda: tab.listed(view="aside"))
        tab.call(target, {"aside": aside, "tab": tab.name})
        both = project.store.items("captioned AND name = ?", b"1.png")
        assert [item.cells[""].text for item in both] == ["About 0.png", "About 1.png"]
        tab.step("undo")
        assert tab.listed(view="aside") == ["0.png"]
        assert captions(project) == {"1.png": "About 1.png"}


def test_after_an_attachment_is_undone_each_row_means_its_own_image_again(scenes, tmp_path):
    project = project_of(scenes, tmp_path, ["A draft."], 2)
    typed(project, "0.png", "Gone")
    aside, table = item_of(project, "0.png").id, write_catalogue(project)
    opened = table.read_bytes()  # in a spreadsheet
    (project.photos / "0.png").unlink()
    follow_photos(project)
    with tab_of(project) as tab:
        tab.call(f"images/{tab.id_of('1.png')}/attach", {"aside": aside, "tab": tab.name})
        tab.step("undo")
    assert texts(project) == {"1.png": "A draft."}
    table.write_bytes(opened)
    rewrite(table, lambda row: {"caption": "Mine"} if row["image"] == "1.png" else None)
    write_catalogue(project)
    assert captions(project, "captioned") == {"0.png": "Gone", "1.png": "Mine"}


def test_saving_again_leaves_no_sidecar_beside_the_wrong_photograph(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 4)
    photos = project.photos
    with tab_of(project) as tab:
        for number in range(3):
            tab.write(f"{number}.png", f"Picture {number}")
        assert tab.call("sidecars", {})["written"] == 3
        tab.write("2.png")
    for old, new in (("0", "9"), ("3", "0")):
        (photos / f"{old}.png").rename(photos / f"{new}.png")
    follow_photos(project)
    with tab_of(project) as tab:
        tab.call("sidecars", {})
    found = {file.name: file.read_text() for file in photos.glob("*.txt")}
    assert found == {"9.txt": "Picture 0\n", "1.txt": "Picture 1\n"}


def jobs_of(project, **settings):
    return Jobs(project, settings | {"ids": []})


def test_a_round_learns_only_what_a_person_wrote_and_keeps_their_mending(scenes, tmp_path):
    given = {"valid": scenes / "valid.csv", "unpaired_images": scenes / "images"} | SETTINGS
    fsic.learn(scenes / "pairs.csv", out=tmp_path, caption_unpaired=True, **given)
    project = Project(tmp_path)
    settings = project.store["learning"]
    assert "nothing new" in jobs_of(project, **settings).learn()
    typed(project, "test-0.png", "<b>x</b> &amp;")
    typed(project, "test-1.png", None, skipped=True)
    with tab_of(project) as tab:
        assert tab.many("replace", ["test-2.png"], find=".+", by="mended", match="pattern") == 1
    assert jobs_of(project, **settings).learn() == "Model 2 has learned from 13 of your images."
    data = project.data_of(project.model())
    assert ["<b>x</b> &amp;"] in [entry.captions for entry in data.parts["train"].entries]
    parts = ("paired_captions", "valid_images", "unpaired_images")
    assert [data.counts[part] for part in parts] == [49, 9, 37]
    assert jobs_of(project, **settings).caption() == "Wrote the drafts of 36 images."
    assert texts(project)["test-2.png"] == "mended"
    assert "leave out --out" in refused("review", tmp_path, "--out", tmp_path / "other")


def test_a_tag_for_an_undrafted_image_stays_when_its_draft_comes(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 5)
    for number, tags in enumerate(["red, disc", "blue, tile", "green, sail, wind", "red, tile"]):
        typed(project, f"{number}.png", tags)
    with tab_of(project) as tab:
        tab.many("tag", ["4.png"], field="", by="photo")
    with tutor_server(lambda body: reply(body, "grey, vase")) as (flags, _):
        assert texts(tutored(project, flags[1]))["4.png"] == "photo, grey, vase"


def test_images_that_the_tutor_may_not_see_are_counted_and_not_sent(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 2)
    with tutor_server() as (flags, requests):
        tutored(project, flags[1])
        requests.clear()
        follow_photos(project, [photos_in(tmp_path / "private", scenes, 5)])
        assert "5 more are in folders that you have not given" in jobs_of(project).caption()
    assert not requests


def test_a_correction_and_new_instructions_reach_a_running_job(scenes, tmp_path):
    def answer(body):
        if len(requests) == turn:
            typed(project, "0.png", "No drawing at all.")
            (project.folder / "instructions.txt").write_text("Count the corners.")
        return reply(body, caption_for(body))

    turn = None
    with tutor_server(answer) as (flags, requests):
        project = tutored(project_of(scenes, tmp_path, [], 6), flags[1], tutor_requests=1)
        (project.folder / "instructions.txt").write_text("Be brief.")
        turn = len(requests) + 2
        assert "Wrote the drafts of" in jobs_of(project).rewrite()
    said = [("No drawing at all." in str(one), "the corners." in str(one)) for one in requests]
    assert set(said[:turn]) == {(False, False)} and set(said[turn:]) == {(True, True)}


def test_a_rewrite_that_fails_says_so_and_keeps_the_drafts(scenes, tmp_path):
    def answer(body):
        return error(400, "This image was flagged.") if fails else reply(body, caption_for(body))

    fails = False
    with tutor_server(answer) as (flags, _):
        project = tutored(project_of(scenes, tmp_path, [], 3), flags[1])
        before, fails = texts(project), True
        with pytest.raises(fsic.InputError, match="flagged"):
            jobs_of(project, max_words=9).rewrite()
    assert texts(project) == before and all(before.values())


def test_a_job_says_that_it_was_stopped_and_why_it_failed(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [])
    worker = Worker(project, SETTINGS)
    worker.start("learn")
    with pytest.raises(fsic.InputError, match="another job"):
        worker.start("caption")
    worker.stop()
    assert (worker.job, worker.resting) == (None, True)
    assert "Stopped" in worker.state()["outcome"]["text"]
    worker.start("learn")
    until(lambda: not worker.job)
    assert "no captioned images to learn from" in worker.state()["outcome"]["text"]
