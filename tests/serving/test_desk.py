"""The review page's store, guards and jobs, without a browser."""

import os
import shutil

import pytest

import fairseq_fsic as fsic
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.serving import handing_out
from fairseq_fsic.serving.desk import OPEN
from fairseq_fsic.serving.opening import open_desk, project_of
from fairseq_fsic.serving.rounds import Rounds
from fairseq_fsic.serving.worker import Worker
from tests.commands import refused
from tests.serving.desks import desk_of, page_of
from tests.serving.servers import ask, until

SETTINGS = {
    "training": {"recipe": "lookup", "flags": {"cpu": True}},
    "hardware": {},
    "preparing": {"encoder": "pixels"},
}


def write(desk, name, caption, skipped=False):
    (image,) = desk.images("name = ?", "id", os.fsencode(name))
    desk.save(image["id"], caption, skipped, image["version"])


def captions(desk):
    return {one["name"]: one["caption"] for one in desk.images("caption NOT NULL")}


def test_only_the_page_with_the_token_is_answered(scenes, tmp_path):
    with page_of(desk_of(scenes, tmp_path, ["A draft."])) as url:
        root, edit = url.rsplit("/", 2)[0], {"caption": "x", "skipped": False, "version": 0}
        assert [ask(f"{root}/{path}")[0] for path in ("", "wrong/", "images/1/large")] == [401] * 3
        assert ask(url, Host="example.test")[0] == 403
        assert ask(f"{url}images/1", edit, "PUT", Origin="http://localhost:1")[0] == 403
        assert ask(f"{url}images/1", edit | {"caption": "x" * 20_001}, "PUT")[0] == 400
        assert ask(f"{url}images/1", edit | {"caption": "\ud800"}, "PUT")[0] in (200, 400)
        wrong = ("99/large", "9" * 30 + "/large", "..%2F..%2Fproject/large")
        assert [ask(f"{url}images/{path}")[0] for path in wrong] == [404, 400, 404]
        assert ask(f"{url}images/1/small")[1].startswith(b"\xff\xd8")


def test_known_captions_come_in_and_never_replace_an_edit(scenes, tmp_path):
    (table := tmp_path / "pairs.csv").write_text(
        "image,caption,place\n0.png,One,Oslo\n0.png,Two,\n1.png,,Rome\n"
    )
    write(desk := desk_of(scenes, tmp_path, [], [table]), "0.png", "Mine")
    shutil.copy(
        tmp_path / "photos" / "2.png", os.fsdecode(bytes(tmp_path) + b"/photos/caf\xe9.png")
    )
    write(desk, "2.png", "Gone")
    (tmp_path / "photos" / "2.png").unlink()
    (moved := tmp_path / "moved").mkdir()
    for name in ("photos", "project"):
        shutil.move(tmp_path / name, moved)
    desk = open_desk(moved / "project", moved / "project", [table], ReadOptions())
    assert captions(desk) == {"0.png": "Mine", "2.png": "Gone"} and desk.counts()["todo"] == 5
    assert [one["context"] for one in desk.images()[:2]] == [{"place": "Oslo"}, {"place": "Rome"}]
    assert "0.png,Two,,yes,Oslo" in handing_out.as_table(desk, False)


def test_what_is_handed_out_keeps_drafts_and_captions_apart(scenes, tmp_path):
    desk, photos = desk_of(scenes, tmp_path, ["=A draft."]), tmp_path / "photos"
    write(desk, "0.png", "<b>Mine</b>")
    write(desk, "1.png", None, skipped=True)
    (photos / "2.txt").write_text("Someone else's")
    assert handing_out.write_sidecars(desk, True) == {"written": 4, "current": 0, "kept": 1}
    write(desk, "0.png", "Better")
    write(desk, "3.png", "=A draft.")
    write(desk, "4.png", "Late")
    (photos / "4.txt").write_text("Edited by hand")
    assert handing_out.write_sidecars(desk, True) == {"written": 2, "current": 1, "kept": 2}
    (table := tmp_path / "out.csv").write_text(handing_out.as_table(desk, True))
    assert ",=" not in table.read_text()
    from_table, from_files = (
        {
            e.name[0]: e.captions[0]
            for e in read_captions(path, ReadOptions(), Findings())
            if e.captions
        }
        for path in (table, photos)
    )
    assert from_table == {"0": "Better", "3": "=A draft.", "4": "Late"}
    assert from_files == from_table | {"2": "Someone else's", "4": "Edited by hand"}


def test_a_round_learns_only_what_a_person_wrote(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_fsic.serving.rounds.untrained_captioner", lambda *_: None)
    monkeypatch.setattr("fairseq_fsic.serving.rounds.CHECK_EVERY", 2)
    (tmp_path / "photos").mkdir()
    shutil.copy(scenes / "images" / "test-0.png", tmp_path / "photos" / "copy.png")
    desk = desk_of(scenes, tmp_path, ["A draft."])
    for name, text in {"0": "<b>x</b> &amp;", "1": "A draft.", "2": '["a", "b"]'}.items():
        write(desk, f"{name}.png", text)
    write(desk, "3.png", None, skipped=True)
    Rounds(desk, SETTINGS).learn()
    parts = PreparedData(desk.project / "data").parts
    assert {
        part: [text for e in parts[part].entries for text in e.captions]
        for part in ("train", "valid")
    } == {
        "train": ["<b>x</b> &amp;", "A draft."],  # an unchanged draft never scores a model
        "valid": ['["a", "b"]'],
    }
    offered = desk.images(OPEN, "place")
    assert {one["name"] for one in offered[:2]} == {"4.png", "5.png"} and offered[2][
        "name"
    ] == "copy.png"
    assert offered[0]["drafts"][0]["text"] != '["a", "b"]' and len(desk.fact("rounds")) == 1


def test_a_project_of_fsic_learn_goes_on_in_the_page(scenes, tmp_path):
    given = {"valid": scenes / "valid.csv", "encoder": "pixels", "recipe": "lookup"}
    fsic.learn(scenes / "pairs.csv", unpaired_images=scenes / "images", out=tmp_path, **given)
    desk = open_desk(tmp_path, project_of(tmp_path, None), [], ReadOptions())
    assert desk.counts() == {"todo": 39, "unsure": 0, "done": 12, "skipped": 0}
    write(desk, "test-0.png", "a red circle")
    Rounds(desk, SETTINGS).learn()
    assert PreparedData(tmp_path / "data-2").counts["paired_captions"] == 12 * 4 + 1
    assert [(one["learned"], one.get("checked")) for one in desk.fact("rounds")] == [
        (12, None),
        (13, 9),
    ]
    assert "leave out --out" in refused("review", tmp_path, "--out", tmp_path / "other")


def test_a_job_can_be_stopped_and_says_why_it_failed(scenes, tmp_path):
    desk = desk_of(scenes, tmp_path, [])
    worker = Worker(desk, SETTINGS | {"preparing": {"encoder": str(tmp_path / "none")}})
    worker.start("learn")
    with pytest.raises(fsic.InputError, match="another job"):
        worker.start("caption")
    worker.stop()
    assert (worker.job, worker.resting, desk.fact("failure")) == (None, True, None)
    worker.start("draft")
    until(lambda: not worker.job)
    assert "no model in this folder" in desk.fact("failure")
