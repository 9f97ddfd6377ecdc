"""`report`, `suggest`, `review` and `serve` work alike, whatever a project's model is."""

import json
import re
import sys

import pytest

import fairseq_fsic as fsic
from fairseq_fsic.api.jobs import Jobs
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import follow_photos
from fairseq_fsic.web import guard
from tests.commands import ROOT, call
from tests.commands import fsic as command
from tests.project.folders import captions, item_of, photos_in, rewrite, rows_of, taken_in, typed
from tests.serving.pages import FIELDS, SETTINGS, page_of, project_of, shop_of, texts, tutored
from tests.serving.servers import ask, messages, running
from tests.tutor.mock import error, reply, tutor_server

CAPTIONED, DRAFTED = 9, 4
TRAINING = {"ensemble_size": 1, "width": 16, "decode_beam": 2, "decode_max_len": 8}


@pytest.fixture(scope="module", params=["trained", "lookup", "tutor"])
def project(request, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    photos = photos_in(folder, scenes, CAPTIONED + DRAFTED)
    for number in range(CAPTIONED):
        (photos / f"{number}.txt").write_text(f"a drawing called number {number}")
    with tutor_server() as (flags, _):
        given = {
            "trained": SETTINGS | {"recipe": "fast", "scale": 0.02, "flags": TRAINING},
            "lookup": SETTINGS,
            "tutor": {"tutor": flags[1]},
        }
        fsic.learn(photos, out=folder / "project", caption_unpaired=True, **given[request.param])
        yield Project(folder / "project")


def served(project, monkeypatch):
    apps = []
    monkeypatch.setattr(guard, "run", lambda app, _: apps.append(app))
    command("serve", project.folder, "--port", 0)
    return running(apps[0])


def answer_of(address, image):
    return ask(f"{address}/v1/chat/completions", {"messages": messages(image.read_bytes())})


def test_the_report_has_every_draft_in_the_pages_order(project, tmp_path):
    command("report", project.folder, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    with page_of(project) as url:
        unsure = project.store.with_ids(ask(f"{url}ids?view=unsure")[1])
        assert ask(f"{url}state")[1]["model"]["name"] == project.author()
    shown = re.findall(r"<small><bdi>(\d+\.png)", page)
    assert len(shown) == DRAFTED and shown == [item.name for item in unsure]
    assert project.author() in page


def test_the_server_says_what_the_catalogue_does(project, monkeypatch):
    with served(project, monkeypatch) as address:
        status, found = answer_of(address, project.photos / "10.png")
    assert (status, found["choices"][0]["message"]["content"]) == (200, texts(project)["10.png"])


def test_the_page_has_new_images_drafted_by_the_projects_model(project, scenes):
    photos_in(project.photos.parent, scenes, CAPTIONED + DRAFTED + 1)
    follow_photos(project)
    new = item_of(project, f"{CAPTIONED + DRAFTED}.png")
    Jobs(project, {"ids": [new.id], "encoder": "pixels", "device": "cpu"}).draft()
    cell = item_of(project, new.name).cells[""]
    assert cell.draft and cell.author == project.author()


def test_suggestions_are_uncaptioned_have_its_drafts_and_come_back(project, scenes, tmp_path):
    photos_in(project.photos.parent, scenes, CAPTIONED + DRAFTED + 2)
    typed(project, "9.png", "a drawing called nine")
    said = command("suggest", project.folder, "--out", table := tmp_path / "next.csv").out
    assert "fsic review" in said and "prepare" not in said
    items = project.store.items("unwritten")
    wanted = {item.name: item.cells[""].draft for item in items}
    assert {row["image"]: row["caption"] for row in rows_of(table)} == wanted
    assert len(wanted) == DRAFTED + 1
    assert {item.cells[""].author for item in items} == {project.author()}

    shorter = fsic.suggest(project.folder, count=2, max_words=20)
    assert [one.name for one in shorter] == [row["image"] for row in rows_of(table)[:2]]
    before, changes = (
        captions(project),
        {"10.png": {"caption": "Mine"}, "11.png": {"accepted": "x"}},
    )
    rewrite(table, lambda row: changes.get(row["image"]))
    taken_in(project.photos, table)
    assert captions(project) == before | {"10.png": "Mine", "11.png": wanted["11.png"]}


def test_another_projects_model_suggests_and_leaves_the_drafts_alone(project, scenes, tmp_path):
    other = project_of(scenes, tmp_path, ["A draft."], 2)
    found = fsic.suggest(project.folder, other.folder)
    assert len(found) == 2 and all(one.drafts not in ([], ["A draft."]) for one in found)
    assert set(texts(other).values()) == {"A draft."}


def test_the_server_gives_fields_as_json_and_says_why_there_is_none(scenes, tmp_path, monkeypatch):
    def answer(body):
        return error(400, "This image was flagged.") if fails else reply(body, record)

    record = {"title": "Grey vase", "alt text": "A grey vase is here.", "keywords": "grey, vase"}
    fails = False
    with tutor_server(answer) as (flags, _):
        project = tutored(shop_of(scenes, tmp_path, 4), flags[1])
        with served(project, monkeypatch) as address:
            (choice,) = answer_of(address, scenes / "images" / "test-0.png")[1]["choices"]
            assert json.loads(choice["message"]["content"]) == record
            fails = True
            status, found = answer_of(address, scenes / "images" / "test-1.png")
            assert status == 400 and "was flagged" in found["error"]["message"]
    fsic.learn(images=project.photos, out=project.folder, **SETTINGS)
    with served(project, monkeypatch) as address:
        (choice,) = answer_of(address, scenes / "images" / "test-0.png")[1]["choices"]
    found = json.loads(choice["message"]["content"])
    assert list(found) == FIELDS and found["title"] in texts(project, "title").values()


WITHOUT_TORCH = """
import sys
from pathlib import Path

import fairseq_fsic as fsic
from fairseq_fsic.api.jobs import Jobs
from fairseq_fsic.project.project import Project
from fairseq_fsic.web import guard
from tests.serving.servers import ask, messages, running

folder, image = map(Path, sys.argv[1:])
fsic.report(folder, out=folder / "report.html")
fsic.suggest(folder, out=folder / "page.html")
Jobs(Project(folder), {"ids": []}).rewrite()
apps = []
guard.run = lambda app, _: apps.append(app)
fsic.review(folder, browser=False)
fsic.serve(folder, port=0)
with running(apps[0]) as page, running(apps[1]) as server:
    token = (folder / ".token").read_text()
    for path in ("", "state", "overview", "images/1/large"):
        print(ask(f"{page}/{token}/{path}")[0])
    print(ask(f"{server}/v1/chat/completions", {"messages": messages(image.read_bytes())})[0])
print("torch" in sys.modules)
"""


def test_a_tutors_project_needs_no_torch(scenes, tmp_path):
    project = project_of(scenes, tmp_path, [], 8)
    for number in range(6):
        typed(project, f"{number}.png", f"a drawing called number {number}")
    with tutor_server() as (flags, _):
        tutored(project, flags[1])
        image = scenes / "images" / "test-0.png"
        said = call(sys.executable, "-c", WITHOUT_TORCH, project.folder, image, cwd=ROOT).out
    assert said.split() == ["200"] * 5 + ["False"]
