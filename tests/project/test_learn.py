"""`fsic learn`, round after round."""

import json
import shutil
from pathlib import Path

import pytest

from fairseq_fsic import Captioner
from fairseq_fsic.models.checkpoint import read_model
from fairseq_fsic.project.project import Project
from fairseq_fsic.settings import ServeSettings
from fairseq_fsic.web.chat import chat_app
from tests.commands import fsic, refused
from tests.project.folders import QUICK, photos_in, rewrite, rows_of, write_table
from tests.serving.servers import ask, messages, running


def trained(printed):
    return "Make a lookup model" in printed.err


@pytest.fixture
def shop(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos_in(tmp_path, scenes, 7)
    write_table(
        tmp_path / "shop.csv",
        ("sku", "file_name", "Description", "colour", "confidence"),
        *[(f"00{i}", f"{i}.png", f"the circle number {i}", "red", "high") for i in range(3)],
        ("004", "4.png", "", "blue", ""),
        ("005", "4.png", "", "green", ""),
        ("006", "", "", "black", ""),
        ("007", "gone.png", "a lost one", "", ""),
    )
    return ["learn", "photos", "--pairs", "shop.csv", "--out", "project"]


def test_the_catalogue_is_whole_and_a_correction_in_it_is_a_round(shop, scenes, tmp_path):
    table, printed = tmp_path / "project" / "captions.csv", fsic(*shop, *QUICK)
    assert "Found 3 captioned images, 5 to caption." in printed.err and "The plan" in printed.err
    assert "3.png: the circle number" in printed.err and "No score: all" in printed.err
    rows = rows_of(table)
    assert [*rows[0]][:6] == [
        "sku",
        "file_name",
        "Description",
        "colour",
        "given_confidence",
        "written_by",
    ]
    assert [(row["sku"], row["file_name"], row["written_by"]) for row in rows] == [
        *[(f"00{i}", f"{i}.png", "person") for i in range(3)],
        *[(sku, "4.png", "lookup (model 1)") for sku in ("004", "005")],
        ("006", "", ""),
        ("007", "gone.png", "person"),
        *[("", f"{i}.png", "lookup (model 1)") for i in (3, 5, 6)],
    ]
    assert (
        rows[0]["given_confidence"] == "high" and rows[3]["Description"] == rows[3]["draft"] != ""
    )

    # Saving it again as a German Excel does is no change, and a new photograph is only captioned.
    rewrite(table, lambda row: {"sku": row["sku"] and str(int(row["sku"]))}, ";")
    shutil.copy(scenes / "images" / "test-0.png", "photos/new.png")
    assert not trained(fsic(*shop, *QUICK))
    assert rows_of(table)[:-1] == rows and rows_of(table)[-1]["draft"]

    changes = {"3.png": {"Description": "=a square"}, "5.png": {"accepted": "x"}}
    rewrite(table, lambda row: changes.get(row["file_name"]))
    assert trained(fsic(*shop, *QUICK))
    rewrite(table, lambda row: {"0.png": {"Description": "mended"}}.get(row["file_name"]))
    assert trained(fsic(*shop, *QUICK))
    mine = {r["file_name"]: r["Description"] for r in rows_of(table) if r["written_by"] == "person"}
    assert (mine["0.png"], mine["3.png"], mine["5.png"]) == (
        "mended",
        "'=a square",
        rows[-2]["draft"],
    )
    assert {row["written_by"] for row in rows_of(table)} == {"person", "lookup (model 3)", ""}

    for model, caption in {
        "project": "mended",
        "project/run": "mended",
        "project/run-1": "number 0",
    }.items():
        assert caption in fsic("caption", model, "photos/0.png").out
    fsic("export", "project", "--out", "model", "--with-captions")
    assert Captioner.load("model").caption("photos/3.png") == ["=a square"]
    assert (
        "run-1, called first, current"
        in fsic("models", "project", "--use", 1, "--name", "first").out
    )
    fsic("models", "project", "--use", 3)
    assert Captioner.load("project/first").caption("photos/0.png") == ["the circle number 0"]


def test_a_changed_flag_trains_and_an_earlier_one_comes_back(shop):
    assert (
        "The plan" in fsic(*shop, *QUICK, "--dry-run").err
        and not Project(tmp := Path("project")).current()
    )
    for flags in ([], ["--keep-form", "off"], ["--time-budget", 90]):
        assert trained(fsic(*shop, *QUICK, *flags))
    assert not trained(fsic(*shop, *QUICK, "--keep-form", "off", "--precision", "auto"))
    assert read_model(tmp / "run").settings["keep_form"] == "off"
    assert [(one.number, one.data) for one in Project(tmp).models()] == [
        (n, "data-1") for n in (1, 2, 3)
    ]


def test_a_typo_is_an_error_and_a_row_is_context_wherever_its_image_is(shop, tiny_model, tmp_path):
    flags = [*shop, "--encoder", "pixels", "--device", "cpu", "--decode-beam", 2, "--scale", 0.2]
    assert "no model in this folder" in refused(*flags, "--pretrained-model", tmp_path / "typo")
    flags += ["--pretrained-model", tiny_model(), "--precision", "float32"]
    assert "no column 'color'" in refused(*flags, "--context", "color")
    assert "reads the columns colour" in fsic(*flags, "--context", "colour").err
    assert [one.number for one in Project(tmp_path / "project").models()] == [1]
    photo = shutil.copy("photos/4.png", "elsewhere.png")
    own, bare = (
        Captioner.load(path, precision="float32")
        for path in ("project", "project/run-1/checkpoint_best.pt")
    )
    (wanted,), (blind,) = bare.candidates([photo] * 2, context=[{"colour": "blue"}, {}])
    assert own.candidates(photo)[0][0].log_probability == pytest.approx(wanted.log_probability)
    assert wanted.log_probability != pytest.approx(blind.log_probability)
    with running(chat_app(own, ServeSettings(model=own))) as url:
        found = ask(f"{url}/v1/chat/completions", {"messages": messages(Path(photo).read_bytes())})[
            1
        ]
    assert found["choices"][0]["message"]["content"] == wanted.text


def test_a_project_is_evaluated_and_reported_on_its_own_data_after_a_move(scenes, tmp_path):
    photos = photos_in(tmp_path / "old", scenes, 30)
    for i in range(30):
        (photos / f"{i}.txt").write_text(f"a drawing of number {i % 7}")
    assert (
        "were held out" in fsic("learn", photos, "--out", photos.with_name("project"), *QUICK).err
    )
    project = (tmp_path / "old").rename(tmp_path / "new") / "project"
    found = fsic("evaluate", project, "--json")
    assert found.json["images"] == 10 and "before it learned the held-out pairs" in found.err
    assert len(json.loads(next(project.rglob("results-valid.json")).read_text())) == 10
    fsic("report", project / "run", "--out", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 10
    assert "only a project knows its own" in refused(
        "evaluate", project / "run-1" / "checkpoint_best.pt"
    )


def test_a_table_of_the_users_is_not_written_over(shop):
    shutil.copy("shop.csv", "captions.csv")
    assert "would write over it" in refused(*shop[:-1], ".", *QUICK)
    fsic(*shop, *QUICK)
    with open("project/captions.csv", "a") as file:
        file.write("9,5.png,a bare, comma,,,,,,,,,,,x\n")
    before = Path("project/captions.csv").read_bytes()
    assert "Nothing was changed" in refused(*shop, *QUICK)
    assert Path("project/captions.csv").read_bytes() == before


def test_force_loses_neither_a_correction_nor_the_users_only_table(shop):
    fsic(*shop, *QUICK)
    table = Path("project/captions.csv")
    rewrite(table, lambda row: {"3.png": {"Description": "mended"}}.get(row["file_name"]))
    fsic(*shop, *QUICK, "--force")
    assert "mended" in [row["Description"] for row in rows_of(table)]

    original = Path(shutil.copy("shop.csv", "captions.csv")).read_bytes()
    command = ["learn", "photos", "--pairs", "captions.csv", "--out", ".", *QUICK, "--force"]
    assert "Found 3 captioned" in fsic(*command, "--dry-run").err
    assert [file.name for file in Path().glob("captions*")] == ["captions.csv"]
    for _ in range(2):
        assert "Found 3 captioned" in fsic(*command).err
    assert Path("captions.before-1.csv").read_bytes() == original
    assert "the circle number 0" in Path("captions.csv").read_text("utf-8-sig")
