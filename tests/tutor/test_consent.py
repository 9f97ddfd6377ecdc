"""Nothing is changed, remembered or sent before the user has agreed, and then only as agreed."""

import base64
import io
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import fairseq_fsic as api
from fairseq_fsic.api import rounds
from fairseq_fsic.project.drafts import draftable
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN as UNWRITTEN
from fairseq_fsic.tutor.chat import image_part
from tests.commands import fsic, refused
from tests.project.folders import QUICK, rows_of, write_rows
from tests.tutor.mock import error, images_in, tutor_server
from tests.tutor.shop import LEARN, PROBES, TRIED, drafts, real, whole_text, write_pairs

pytestmark = pytest.mark.usefixtures("shop")


def learn(url, *answers):
    """As in a terminal, with these answers to "Go on?"."""
    return api.learn(
        "pairs.csv",
        images="photos",
        unpaired_images="photos",
        out="project",
        tutor=url,
        confirm=iter(answers).__next__,
    )


def files(folder="project"):
    found = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in found if not file.name.endswith(("-shm", "-wal"))}


def test_a_dry_run_and_a_no_leave_no_trace():
    with tutor_server() as (flags, requests):
        printed = fsic(*LEARN, *flags, "--dry-run").err
        assert learn(flags[1], False) is None
    assert not requests and not Path("project").exists()
    assert f"{Path('photos').resolve()} go to big at {flags[1]}" in printed
    assert "these columns: place." in printed and "Every request has this" in printed


def test_looking_at_a_tutor_does_not_make_it_the_projects():
    fsic(*LEARN, *QUICK)
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags, "--dry-run")
        learn(flags[1], False)
        api.review("project", tutor=flags[1], browser=False, confirm=lambda: False)
        assert not requests
        learn(flags[1], True, False)  # after the trial
        fsic(*LEARN, *flags, "--tutor-images", 0)
        fsic("caption", "project", "photos/12.png")
        assert len(requests) == PROBES + TRIED
    assert [model.kind for model in api.models("project")[0]] == ["lookup"]


def test_the_project_can_go_back_to_its_model_and_forget_the_tutor():
    fsic(*LEARN, *QUICK)
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags)
        requests.clear()
        fsic("models", "project", "--use", 1)
        assert "shape" in fsic("caption", "project", "photos/0.png").out and not requests
        fsic("models", "project", "--use", 2)
        assert "a drawing" in fsic("caption", "project", "photos/0.png").out
        requests.clear()
        assert "a tutor" not in fsic("models", "project", "--forget", "tutor").out
        assert "shape" in fsic("caption", "project", "photos/1.png").out and not requests
    assert all("a drawing" in text for text in drafts().values())


@pytest.mark.parametrize("captioned", [0, 2])
def test_with_too_few_examples_for_a_trial_it_still_asks_and_shows_the_cost(captioned):
    write_pairs(captioned)
    with tutor_server() as (flags, requests):
        assert learn(flags[1], False) is None and not requests
        printed = fsic(*LEARN, *flags).err
    assert f"The plan, {len(requests)} requests" in printed and "A request has roughly" in printed
    assert len(drafts()) == 14 - captioned


@pytest.mark.parametrize("first", [["--dry-run"], []], ids=["after a dry run", "after a model"])
def test_only_the_folder_that_is_named_is_sent(first):
    for i in range(14):
        folder = Path("pictures/birds" if i < 10 else "pictures/private")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"photos/{i}.png", folder)
        if i % 2:
            (folder / f"{i}.txt").write_text(f"{folder.name} number {i}")
    fsic("learn", "pictures", "--out", "project", *QUICK, *first)
    with tutor_server() as (flags, requests):
        fsic("learn", "pictures/birds", "--out", "project", *flags, "--judge", flags[1])
        fsic("report", "project")
        fsic("suggest", "project", "--out", "next.csv")
    private = [f"photos/{i}.png" for i in range(10, 14)]
    hidden = {image_part(file)["image_url"]["url"] for file in private}
    assert real(requests) and hidden.isdisjoint(url for one in requests for url in images_in(one))
    assert not any("private" in whole_text(body) for body in requests)
    project = Project(Path("project"))
    assert not draftable(project, project.store.items(UNWRITTEN))  # nor would the page ask


def test_a_new_column_is_not_sent_until_it_is_named():
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags)
        requests.clear()
        table = Path("pairs.csv")
        write_rows(table, [r | {"notes": f"ask Ann, {r['place']}"} for r in rows_of(table)])
        fsic(*LEARN, *flags)
        assert not requests
        fsic("caption", "project", "photos/0.png")
        assert "ask Ann" not in whole_text(requests[-1])
        printed = fsic(*LEARN, *flags, "--context", "place,notes", "--rewrite").err
        assert "these columns: place, notes" in printed and "ask Ann" in whole_text(requests[-1])


def test_review_with_the_same_tutor_keeps_what_was_agreed_and_buys_nothing(monkeypatch):
    monkeypatch.setattr("fairseq_fsic.web.guard.run", lambda _, listener: listener.close())
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags, "--max-words", 9, "--prompt", "Be brief.", "--tutor-requests", 2)
        before, table = api.models("project")[1], Path("pairs.csv")
        requests.clear()
        write_rows(table, [r | {"notes": f"ask Ann, {r['place']}"} for r in rows_of(table)])
        api.review("project", tutor=flags[1], browser=False, confirm=pytest.fail)
    project = Project(Path("project"))
    assert project.current() == before and not requests
    assert not draftable(project, project.store.items(UNWRITTEN))


def test_a_dry_run_leaves_an_interrupted_run_alone(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    fast = "--encoder pixels --recipe fast --scale 0.02 --width 16 --device cpu".split()
    with monkeypatch.context() as patch:
        patch.setattr(rounds.Round, "_finish", interrupted)
        fsic(*LEARN, *fast, status=1)
    before = files("project/run-1")
    assert any(file.suffix == ".pt" for file in before)
    assert "The plan" in fsic(*LEARN, *fast, "--seed", 5, "--dry-run").err
    assert files("project/run-1") == before and len(Project(Path("project")).models()) == 1


def test_no_key_and_no_metadata_goes_where_the_user_did_not_send_it(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    monkeypatch.setenv("MINE", "key-for-this-one")
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "SecretCam"})
    Image.new("RGB", (3000, 1500), "red").save("photos/turned.jpg", exif=exif)
    with tutor_server() as (flags, requests), tutor_server() as (other, others):
        fsic(*LEARN, *flags)
        assert "authorization" not in requests[0]["headers"]
        sent = [base64.b64decode(images_in(body)[-1].partition(",")[2]) for body in real(requests)]
        assert (512, 1024) in [Image.open(io.BytesIO(one)).size for one in sent]
        assert not any(b"SecretCam" in one for one in sent)
        printed = fsic(*LEARN, *flags, "--tutor-key-env", "MINE", "--rewrite", "--prompt", "Brief.")
        assert requests[-1]["headers"]["authorization"] == "Bearer key-for-this-one"
        fsic("caption", "project", "photos/0.png", *other)
        assert others and not any("authorization" in body["headers"] for body in others)
    stored = files(tmp_path) | files(os.environ["XDG_STATE_HOME"])
    assert not any(b"key-for-this-one" in content for content in stored.values())
    assert "key-for-this-one" not in printed.err
    with tutor_server(lambda _: error(401, "key-for-this-one is wrong")) as (flags, _):
        printed = refused(*LEARN, *flags, "--tutor-key-env", "MINE", "--rewrite")
        assert "[the key] is wrong" in printed
        assert "plain http" in refused(*LEARN, "--tutor", flags[1].replace("//", "//me:word@"))


def test_a_strangers_project_and_a_redirect_send_nothing():
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags)
        requests.clear()
        shutil.copytree("project", "strangers")
        assert "nothing is sent" in refused("caption", "strangers", "photos/1.png")
        moved = error(307, "", Location=f"{flags[1]}/chat/completions")
        with tutor_server(lambda _: moved) as (other, _):
            assert "answered 307" in refused(*LEARN, *other, "--rewrite")
        assert not requests


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--max-wrods", 5], "no option --max-wrods. Did you mean --max-words?"),
        (["--lr", 0.1], "no option --lr. fairseq-train's need --student"),
        (["--scale", 2], "--scale is for training"),
    ],
)
def test_an_unknown_flag_is_refused_at_once_by_its_name(given, message):
    with tutor_server() as (flags, requests):
        printed = refused(*LEARN, *flags, *given)
    assert message in printed and "Found" not in printed
    assert not requests and not Path("project").exists()


def test_an_unknown_flag_is_refused_before_training_too():
    printed = refused(*LEARN, *QUICK, "--max-wrods", 5)
    assert "--max-wrods" in printed and "Found" not in printed and not Path("project").exists()
