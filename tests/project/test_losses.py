"""Ordinary use that must not lose a person's text, nor put it on another photograph."""

import shutil
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project import catalogue_file, editing
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.drafts import without_draft
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.training.plan import TrainingPlan
from tests.commands import fsic
from tests.project.folders import (
    QUICK,
    RESAVED,
    captions,
    draft_all,
    history,
    item_of,
    rewrite,
    rows_of,
    swap,
    taken_in,
    texture,
    textures_in,
    typed,
    write_table,
)

TABLE = Path("project/captions.csv")
MINE = {f"{i}.png": f"The picture with the number {i}" for i in range(4)}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return textures_in(tmp_path, 6)


@pytest.fixture
def learn(photos):
    """Four of the six are captioned in the user's table, and two have drafts."""
    pairs = save_pairs(MINE)
    draft_all(project := taken_in(photos, pairs), "A draft of {}", "Another of {}")
    write_catalogue(project)
    return lambda: taken_in(photos, pairs)


def save_pairs(texts):
    return write_table(Path("pairs.csv"), ("image", "caption"), *texts.items())


def correct(name, caption):
    rewrite(TABLE, lambda row: {"caption": caption} if row["image"] == name else None)


def renumber(photos, *suffixes):
    """Each takes the next number."""
    for number in reversed(range(6)):
        for file in (photos / f"{number}{suffix}" for suffix in (".png", *suffixes)):
            if file.exists():
                file.rename(file.with_stem(str(number + 1)))


def shifted(texts):
    return {f"{int(name[0]) + 1}.png": text for name, text in texts.items()}


@pytest.mark.parametrize("renumbers", [False, True])
def test_a_spreadsheet_that_was_left_open_brings_only_its_own_changes(photos, learn, renumbers):
    left_open = TABLE.read_bytes()
    typed(learn(), "0.png", "On the page")
    typed(learn(), "2.png", "On the page too")
    save_pairs(MINE | {"1.png": "In my table"})
    if renumbers:
        renumber(photos)
    learn()
    TABLE.write_bytes(left_open)
    correct("4.png", "In the spreadsheet")
    correct("2.png", "In both")
    wanted = MINE | {"0.png": "On the page", "1.png": "In my table", "2.png": "On the page too"}
    wanted["4.png"] = "In the spreadsheet"
    assert captions(learn()) == (shifted(wanted) if renumbers else wanted)
    assert [row["other_version"] for row in rows_of(TABLE)] == ["", "", "In both", "", "", ""]
    TABLE.write_bytes(left_open)  # from a backup
    assert captions(learn()) == (shifted(wanted) if renumbers else wanted)


@pytest.mark.parametrize("has_new_names", [False, True])
def test_a_row_of_the_users_table_keeps_meaning_its_photograph(photos, learn, has_new_names):
    renumber(photos)
    learn()
    mended = MINE | {"1.png": "The picture with the numeral 1"}
    rows = shifted(mended) if has_new_names else mended
    save_pairs(rows)
    assert captions(learn()) == shifted(mended)
    places = [(name, text, f"place {text[-1]}") for name, text in rows.items()]
    write_table(Path("pairs.csv"), ("image", "caption", "place"), *places)
    assert captions(project := learn()) == shifted(mended) and project.store.count() == 6
    assert item_of(project, "1.png").context == {"place": "place 0"}


def test_captions_that_the_person_swaps_are_swapped(learn):
    save_pairs(swapped := MINE | {"0.png": MINE["1.png"], "1.png": MINE["0.png"]})
    assert captions(learn()) == swapped


def test_a_row_that_is_given_another_image_captions_that(photos, learn):
    (photos / "0.png").unlink()
    save_pairs(moved := {"5.png" if name == "0.png" else name: t for name, t in MINE.items()})
    assert captions(learn()) == moved


def test_a_kill_just_after_the_catalogue_was_written(photos, learn, monkeypatch):
    def killed(file, content, write=catalogue_file.write_bytes):
        write(file, content)
        raise KeyboardInterrupt

    renumber(photos)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(catalogue_file, "write_bytes", killed)
        learn()
    assert captions(learn()) == shifted(MINE)


def test_the_correction_of_a_deleted_photograph_stays_with_it(photos, learn):
    correct("4.png", "Mine")
    (photos / "5.png").replace(photos / "4.png")
    assert captions(project := learn()) == MINE
    assert captions(project, "missing") == {"4.png": "Mine"}
    assert item_of(project, "4.png").cells[ONLY].draft == "A draft of 5.png"


@pytest.mark.parametrize("how", [*RESAVED, "rated", "as a JPEG"])
def test_a_caption_follows_its_photograph_when_that_is_saved_anew(photos, learn, how):
    (rating := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    suffix = ".jpg" if how == "as a JPEG" else ".png"
    for file in list(photos.iterdir()):
        image = RESAVED.get(how, Image.Image.copy)(texture(int(file.stem)))
        file.unlink()
        image.save(file.with_suffix(suffix), pnginfo=rating)
    project = learn()
    assert captions(project) == {name[0] + suffix: text for name, text in MINE.items()}
    assert len(rows_of(TABLE)) == 6 and not without_draft(project, project.author())


@pytest.mark.parametrize("where", ["on the page", "in the catalogue"])
def test_a_caption_that_was_set_aside_can_be_attached_again(photos, learn, where):
    (photos / "0.png").unlink()
    texture(0).crop((0, 0, 50, 50)).save(photos / "detail.png")
    (aside,) = (project := learn()).store.items("missing")
    if where == "on the page":
        editing.attach(project.store, aside.id, item_of(project, "detail.png").id, "tab")
    else:
        rewrite(TABLE, lambda row: {"image": "detail.png"} if row["image"] == "0.png" else None)
    assert captions(learn())["detail.png"] == MINE["0.png"] and len(rows_of(TABLE)) == 6


def test_a_persons_sidecar_never_gives_way_to_a_draft_or_to_nothing(photos):
    for number in (0, 1):
        (photos / f"{number}.txt").write_text(f"Mine {number}")
    project = taken_in(photos)
    texture(0).crop((0, 0, 50, 50)).save(photos / "0.png")
    typed(project, "1.png", "Mine 1", skipped=True)
    draft_all(project := taken_in(photos), "A draft")
    assert project.store.count("maybe") == 1
    save_sidecars(project, drafts=True)
    assert [(photos / f"{n}.txt").read_text() for n in range(3)] == [
        "Mine 0",
        "Mine 1",
        "A draft\n",
    ]


def test_a_correction_may_equal_a_candidate_that_was_not_shown(learn):
    correct("4.png", "Another of 4.png")
    assert captions(learn()) == MINE | {"4.png": "Another of 4.png"}


def test_deleting_the_sidecars_erases_nothing(photos):
    typed(project := taken_in(photos), "0.png", "Typed")
    save_sidecars(project, drafts=False)
    (photos / "0.txt").unlink()
    assert captions(taken_in(photos)) == {"0.png": "Typed"}


@pytest.mark.parametrize("is_saved_anew", [False, True])
def test_short_drafts_stay_drafts_under_other_names(photos, is_saved_anew):
    draft_all(project := taken_in(photos), "Draft {}")
    save_sidecars(project, drafts=True)
    renumber(photos, ".txt")
    for number in range(6) if is_saved_anew else ():
        RESAVED["cropped"](texture(number)).save(photos / f"{number + 1}.png")
    assert captions(taken_in(photos)) == {}
    draft_all(project, "Better {}")
    assert save_sidecars(project, drafts=True)["written"] == 6


def test_sidecars_that_were_left_behind_go_when_they_are_saved_again(photos):
    for name, text in MINE.items():
        (photos / name).with_suffix(".txt").write_text(text)
    taken_in(photos)
    renumber(photos)
    save_sidecars(project := taken_in(photos), drafts=False)
    found = {f"{file.stem}.png": file.read_text().strip() for file in photos.glob("*.txt")}
    assert found == captions(project) == shifted(MINE)


def test_a_draft_that_copies_a_persons_caption_leaves_it_theirs(photos):
    (photos / "0.txt").write_text(MINE["0.png"])
    fsic("learn", photos, "--out", "first", *QUICK)
    fsic("caption", "first", photos, "--sidecar")
    assert (photos / "5.txt").read_text().strip() == MINE["0.png"]
    assert captions(taken_in(photos)) == {"0.png": MINE["0.png"]}


def test_two_identical_files_keep_their_rows_when_they_move_together(photos):
    shutil.copy(photos / "0.png", photos / "1.png")
    taken_in(photos, pairs := save_pairs(MINE))
    (photos / "old").mkdir()
    for name in ("1.png", "0.png"):
        shutil.copy(photos / name, photos / "old")
        (photos / name).unlink()
    found = captions(taken_in(photos, pairs))
    assert (found["old/0.png"], found["old/1.png"]) == (MINE["0.png"], MINE["1.png"])


@pytest.mark.parametrize("names", ["012345", "345"], ids=["all", "some"])
def test_a_drive_that_is_unplugged_costs_nothing(photos, learn, names):
    before = TABLE.read_bytes()
    (drive := Path("drive")).mkdir()
    for name in names:
        (photos / f"{name}.png").rename(drive / f"{name}.png")
    if names == "345":
        learn()
    else:
        with pytest.raises(InputError, match="plugged in"):
            learn()
    shutil.copytree(drive, photos, dirs_exist_ok=True)
    learn()
    assert TABLE.read_bytes() == before


def test_mended_drafts_and_earlier_versions_stay(learn):
    store = (project := learn()).store
    with editing.step(store, [item.id for item in store.items("NOT captioned")], "tab") as items:
        editing.change_all(items, [ONLY], lambda text: text.replace("draft", "photo"), False)
    typed(project, "0.png", "Typed over")
    fsic("learn", "photos", "--pairs", "pairs.csv", "--out", "project", *QUICK)
    assert [row["caption"] for row in rows_of(TABLE)][4:] == [f"A photo of {n}.png" for n in (4, 5)]
    assert history(project, "4.png") == ["A photo of 4.png"]
    assert history(project, "0.png") == [MINE["0.png"], "Typed over"]


def test_undo_brings_the_other_version_back(learn):
    typed(learn(), "0.png", "On the page")
    save_pairs(MINE | {"0.png": "In my table"})
    project = learn()
    with editing.step(project.store, [item_of(project, "0.png").id], "tab") as (item,):
        item.cells[ONLY].other_versions = []
    editing.undo(project.store, "tab")
    assert item_of(project, "0.png").cells[ONLY].other_versions == [["In my table"]]


def test_a_dry_run_leaves_an_interrupted_run(photos, monkeypatch):
    def interrupted(plan, data, run, *_):
        run.mkdir()
        (run / "checkpoint_last.pt").write_text("hours of training")
        raise KeyboardInterrupt

    command = ["learn", photos, "--pairs", save_pairs(MINE), "--out", "project", *QUICK]
    with monkeypatch.context() as patch:
        patch.setattr(TrainingPlan, "run", interrupted)
        fsic(*command, status=1)
    before = {file: file.read_bytes() for file in Path("project").rglob("*") if file.is_file()}
    fsic(*command, "--keep-form", "off", "--dry-run")
    assert {f: f.read_bytes() for f in Path("project").rglob("*") if f.is_file()} == before
    assert Path("project/run-1/checkpoint_last.pt") in before


def test_a_table_that_is_renamed_after_a_renumbering_is_the_same_table(photos, learn):
    swap(photos, "0.png", "1.png")
    swapped = captions(learn())
    project = taken_in(photos, Path("pairs.csv").rename("renamed.csv"))
    assert captions(project) == swapped and Project(project.folder).store.count() == 6


def test_a_column_of_captions_that_the_users_table_loses_removes_none(photos):
    header, pairs = ("image", "caption", "caption 2"), Path("pairs.csv")
    taken_in(photos, write_table(pairs, header, ("0.png", "One", "Two"), ("1.png", "Alone", "")))
    for first in ("One", "One more"):
        project = taken_in(photos, save_pairs({"0.png": first, "1.png": f"Alone {first}"}))
        found = [item.cells[ONLY].texts for item in project.store.items("captioned")]
        assert found == [[first, "Two"], [f"Alone {first}"]] and not project.store.count("disputed")


def test_a_row_finds_the_image_that_is_renamed_for_it(photos):
    taken_in(photos, pairs := save_pairs({"mug.png": "A mug"}))
    (photos / "0.png").rename(photos / "mug.png")
    assert captions(taken_in(photos, pairs)) == {"mug.png": "A mug"} and len(rows_of(TABLE)) == 6


@pytest.mark.parametrize("out", [".", "photos", "photos/project"])
def test_sidecars_are_read_again_wherever_the_project_lies(photos, out):
    for text in ("First", "Second"):
        (photos / "0.txt").write_text(text)
        fsic("learn", photos, "--out", out, *QUICK)
        assert rows_of(Path(out, "captions.csv"))[0]["caption"] == text


def test_a_table_that_is_written_anew_is_known_by_its_other_cells(photos):
    header, pairs = ("image", "caption", "sku"), Path("pairs.csv")
    taken_in(photos, write_table(pairs, header, *[(f"{n}.png", "Old", f"A{n}") for n in range(4)]))
    renumber(photos)
    rows = [(f"{n + 1}.png", f"All new words for article {n}", f"A{n}") for n in range(4)]
    project = taken_in(photos, write_table(pairs, header, *rows))
    assert captions(project) == {name: text for name, text, _ in rows}


def test_a_dispute_ends_when_the_table_comes_to_agree(learn):
    typed(learn(), "0.png", "On the page")
    for text, disputes in (("In my table", 1), ("On the page", 0)):
        save_pairs(MINE | {"0.png": text})
        assert learn().store.count("disputed") == disputes
    assert history(learn(), "0.png") == [MINE["0.png"], "On the page", "In my table"]


def test_the_sidecar_of_a_caption_that_was_cleared_goes(photos):
    (photos / "0.txt").write_text("Mine")
    typed(project := taken_in(photos), "0.png", None)
    assert save_sidecars(project, drafts=False)["removed"] == 1
    assert history(project, "0.png") == ["Mine"]
