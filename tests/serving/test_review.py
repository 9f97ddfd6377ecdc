"""The review page's guards, changes and jobs, without a browser."""

import socket

import pytest
from fairseq_fsic.api.settings import Learning

import fairseq_fsic as fsic
from fairseq_fsic.api.jobs import Jobs
from fairseq_fsic.project import editing
from fairseq_fsic.project.project import Project
from fairseq_fsic.text.phrases import overused_phrases
from fairseq_fsic.web import guard
from fairseq_fsic.web.worker import Worker
from tests.commands import refused
from tests.project.folders import captions, rows_of
from tests.project.test_following import typed
from tests.serving.pages import SETTINGS, page_of, project_of
from tests.serving.servers import ask, until


def test_a_body_does_not_wait_for_its_headers_to_be_acknowledged():
    listener, _ = guard.listen("127.0.0.1", 0)
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as served:
        assert served.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_only_the_page_with_the_token_is_answered(scenes, tmp_path):
    with page_of(project := project_of(scenes, tmp_path, ["A draft."])) as url:
        root, edit = url.rsplit("/", 2)[0], {"caption": "x", "skipped": False, "version": 0}
        assert [ask(f"{root}/{path}")[0] for path in ("", "wrong/", "images/1/large")] == [401] * 3
        assert ask(url, Host="example.test")[0] == 403
        assert ask(f"{url}images/1", edit, "PUT", Origin="http://localhost:1")[0] == 403
        assert ask(f"{url}images/1", edit | {"caption": "x" * 20_001}, "PUT")[0] == 400
        assert ask(f"{url}images/1", edit | {"caption": "a\u3000b\xa0c"}, "PUT")[0] == 200
        assert ask(f"{url}images/2", edit | {"caption": "\ud800"}, "PUT")[0] == 400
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
        ask(f"{url}images/1", {"caption": "Mine", "skipped": False, "version": 0}, "PUT")
    assert captions(project) == {"-renamed.png": "Mine"}
    assert rows_of(project.folder / "captions.csv")[0]["image"] == "./-renamed.png"


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        (
            editing.replacing("man", "boy", "words", False),
            "Man, woman and man.",
            "Boy, woman and boy.",
        ),
        (editing.replacing("man", r"\1", "text", True), "Man, woman", r"Man, wo\1"),
        (editing.replacing(r"(\d+) cm", r"\1cm", "pattern", False), "12 cm", "12cm"),
        (editing.replacing("very nice", "", "words", False), "It is very nice.", "It is."),
        (editing.replacing("猫", "犬", "words", False), "黒い猫です", "黒い犬です"),
        (editing.retagging("", "cat", ", "), "dog, ;d", "dog, ;d, cat"),
        (editing.retagging("dog", "", ", "), "hot dog, dog", "hot dog"),
        (editing.retagging("dog", "cat", "; "), "dog; tree; cat", "cat; tree"),
    ],
)
def test_changes_of_many_captions(change, before, after):
    assert change(before) == after


def test_a_pattern_that_is_wrong_or_endless_is_refused():
    with pytest.raises(fsic.InputError, match="not valid"):
        editing.replacing("(", "", "pattern", False)
    with pytest.raises(fsic.InputError, match="too long"):
        editing.replacing("(a|a)+b", "", "pattern", False)("a" * 60 + "c b")


def test_a_phrase_is_pointed_out_only_if_the_person_seldom_writes_it():
    drafts = [
        f"Solid oak shelf {i}, easy to install." if i % 2 else f"Solid oak desk {i}."
        for i in range(12)
    ]
    found = overused_phrases(
        drafts, [f"Solid oak shelf number {i}." for i in range(8)] + ["Solid oak desk."] * 4
    )
    assert found == [("easy to install", 0.5)]


def test_a_round_learns_only_what_a_person_wrote_and_goes_on_from_learn(scenes, tmp_path):
    given = {
        "valid": scenes / "valid.csv",
        "encoder": "pixels",
        "recipe": "lookup",
        "device": "cpu",
    }
    fsic.learn(
        scenes / "pairs.csv",
        unpaired_images=scenes / "images",
        out=tmp_path,
        caption_unpaired=True,
        **given,
    )
    project = Project(tmp_path)
    settings = {"learning": vars(Learning().after(project.store.fact("learning"), 15))}
    assert "nothing new" in Jobs(project, settings).learn()
    typed(project, "test-0.png", "<b>x</b> &amp;")
    typed(project, "test-1.png", None, skipped=True)
    assert Jobs(project, settings).learn() == "Model 2 has learned from 13 of your images."
    data = project.data_of(project.model())
    assert data.parts["train"].entries[-1].captions == ["<b>x</b> &amp;"]
    assert [
        data.counts[part] for part in ("paired_captions", "valid_images", "unpaired_images")
    ] == [49, 9, 37]
    assert "leave out --out" in refused("review", tmp_path, "--out", tmp_path / "other")


def test_a_job_says_that_it_was_stopped_and_why_it_failed(scenes, tmp_path):
    typed(project := project_of(scenes, tmp_path, []), "0.png", "Mine")
    worker = Worker(
        project,
        {"learning": SETTINGS["learning"] | {"preparing": {"encoder": str(tmp_path / "none")}}},
    )
    worker.start("learn")
    with pytest.raises(fsic.InputError, match="another job"):
        worker.start("caption")
    worker.stop()
    assert (worker.job, worker.resting) == (None, True) and "Stopped" in worker.state()["outcome"][
        "text"
    ]
    worker.start("learn")
    until(lambda: not worker.job)
    assert "no model in this folder" in worker.state()["outcome"]["text"]
