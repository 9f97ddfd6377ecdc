"""A caption stays with its photograph, and no change to a file is lost."""

import random
import shutil

import pytest
from PIL import Image, PngImagePlugin

from fairseq_fsic.api.reviewing import project_of
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from tests.project.folders import (
    captions,
    draft_all,
    photos_in,
    rewrite,
    rows_of,
    taken_in,
    typed,
    write_table,
)


@pytest.fixture
def photos(scenes, tmp_path):
    return photos_in(tmp_path, scenes)


def table_of(photos, **changes):
    rows = {f"{i}.png": f"picture {i}" for i in range(4)} | {
        f"{k[1:]}.png": v for k, v in changes.items()
    }
    return write_table(
        photos.with_name("pairs.csv"),
        ("image", "caption"),
        *filter(lambda row: row[1], rows.items()),
    )


@pytest.mark.parametrize("source", ["typed", "table", "sidecars that stay", "sidecars that move"])
@pytest.mark.parametrize("seed", range(3))
def test_captions_follow_any_renaming_and_a_deleted_one_is_kept_aside(photos, source, seed):
    table = table_of(photos) if source == "table" else None
    for i in range(4) if "sidecars" in source else ():
        (photos / f"{i}.txt").write_text(f"picture {i}")
    project = taken_in(photos, table)
    for i in range(4) if source == "typed" else ():
        typed(project, f"{i}.png", f"picture {i}")
    (photos / "sub").mkdir()
    names = random.Random(seed).sample(["0", "1", "2", "3", "4", "sub/0", "x"], 6)
    suffixes = (".png", ".txt") if source == "sidecars that move" else (".png",)
    files = {(i, end): photos / f"{i}{end}" for i in range(6) for end in suffixes}
    contents = {key: file.read_bytes() for key, file in files.items() if file.exists()}
    for key in contents:
        files[key].unlink()
    for (i, end), content in contents.items():
        if i != 1:
            (photos / f"{names[i]}{end}").write_bytes(content)
    for _ in range(2):
        project = taken_in(photos, table)
        assert captions(project) == {f"{names[i]}.png": f"picture {i}" for i in (0, 2, 3)}
        assert [*captions(project, "missing AND valued").values()] == ["picture 1"]
        assert project.store.count() == 6
    (photos / "back.png").write_bytes(contents[1, ".png"])
    assert captions(taken_in(photos, table))["back.png"] == "picture 1"


def test_another_picture_inherits_nothing_and_the_same_one_keeps_its_caption(photos, scenes):
    taken_in(photos, table := table_of(photos))
    shutil.copy(scenes / "images" / "test-0.png", photos / "0.png")
    (rating := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    Image.open(photos / "1.png").copy().save(photos / "1.png", pnginfo=rating)
    Image.open(photos / "2.png").resize((200, 200)).save(photos / "2.png")
    assert captions(taken_in(photos, table)) == {f"{i}.png": f"picture {i}" for i in (1, 2, 3)}
    aside = [row for row in rows_of(photos.with_name("project") / "captions.csv") if row["remark"]]
    assert [(row["caption"], row["remark"][:10]) for row in aside] == [
        ("picture 0", "kept aside"),
        ("", "may be an "),
    ]
    table_of(photos, _0="the new one")
    project = taken_in(photos, table)
    assert captions(project)["0.png"] == "the new one" and project.store.count("missing") == 1


def test_a_renamed_folder_finds_its_project(photos):
    typed(project := taken_in(photos), "0.png", "Mine")
    project.folder.rename(photos.with_name("photos.fsic"))
    renamed = photos.rename(photos.with_name("holiday"))
    assert project_of(renamed, None) == photos.with_name("photos.fsic")


def test_a_table_is_read_again_and_both_sides_of_a_dispute_are_kept(photos):
    project = taken_in(photos, table := table_of(photos))
    typed(project, "1.png", "typed 1")
    typed(project, "2.png", "typed 2")
    table_of(photos, _0="edited 0", _2="edited 2", _3="", _4="added 4")
    wanted = {"0.png": "edited 0", "1.png": "typed 1", "2.png": "typed 2", "4.png": "added 4"}
    wanted["3.png"] = "picture 3"  # a row that is missing says nothing
    assert captions(taken_in(photos, table)) == wanted
    catalogue = project.folder / "captions.csv"
    assert [row["other_version"] for row in rows_of(catalogue)][:3] == ["", "", "edited 2"]
    rewrite(catalogue, lambda row: {"other_version": ""})
    moved = table.rename(table.with_name("renamed.csv"))
    assert captions(taken_in(photos, moved)) == wanted
    assert (project.store.count("disputed"), project.store.count()) == (0, 6)


def test_a_second_table_adds_captions_and_context(photos):
    more = write_table(photos.with_name("more.csv"), ("image", "caption"), ("0.png", "another"))
    places = write_table(
        photos.with_name("places.csv"), ("image", "place"), ("0.png", "Oslo"), ("5.png", "Rome")
    )
    project = taken_in(photos, [table_of(photos), more], unpaired_images=[places, photos])
    entries = {entry.name: entry for entry in project.entries(project.store.items())}
    assert (entries["0.png"].captions, entries["0.png"].context) == (
        ["picture 0", "another"],
        {"place": "Oslo"},
    )
    assert entries["5.png"].context == {"place": "Rome"} and project.store.count() == 7
    assert captions(taken_in(photos, more, drop_captions=True)) == {"0.png": "another"}


def test_the_catalogue_makes_no_draft_a_caption_and_erases_none_by_chance(photos):
    draft_all(project := taken_in(photos), "A red circle.")
    stale = write_catalogue(project).read_bytes()
    typed(project, "0.png", "Mine")
    (table := write_catalogue(project)).write_bytes(stale)  # Excel had it open all along
    assert captions(taken_in(photos)) == {"0.png": "Mine"}
    rows = [(row["image"], row["caption"].replace(" ", "  ")) for row in rows_of(table)]
    write_table(table, ("image", "caption"), *rows)
    assert captions(taken_in(photos)) == {"0.png": "Mine"}
    rewrite(table, lambda row: {"caption": "A square."} if row["image"] == "1.png" else None)
    (photos / "1.png").rename(photos / "moved.png")
    (photos / "2.png").rename(photos / "1.png")
    assert captions(taken_in(photos)) == {"0.png": "Mine", "moved.png": "A square."}


def test_sidecars_are_saved_back_and_their_drafts_stay_drafts_in_a_copy(photos, monkeypatch):
    for i in range(3):
        (photos / f"{i}.txt").write_text(f"old {i}")
    draft_all(project := taken_in(photos), "A draft.")
    typed(project, "0.png", "Better.\nIn two lines.")
    typed(project, "1.png", "Mine")
    (photos / "1.txt").write_text("Edited by hand")
    assert save_sidecars(project, True) == {"written": 4, "current": 1, "removed": 0, "kept": 1}
    typed(project, "3.png", None, skipped=True)
    typed(project, "4.png", "A draft.")
    assert save_sidecars(project, True) == {"written": 0, "current": 4, "removed": 1, "kept": 1}
    assert captions(project)["0.png"] == "Better.\nIn two lines."
    wanted = {"0.png": "Better.", "1.png": "Edited by hand", "2.png": "old 2", "4.png": "A draft."}
    for name, pattern in {"whole": "[!.]*", "part": "?.*"}.items():
        (copy := photos.with_name(name)).mkdir()
        for file in photos.glob(pattern):
            shutil.copy(file, copy)
        with monkeypatch.context() as patch:
            if name == "whole":  # on another machine
                patch.setenv("XDG_STATE_HOME", str(copy / ".state"))
            found = read_captions(copy, ReadOptions(), Findings())
        assert {e.name: e.captions[0] for e in found if e.captions} == wanted


def test_a_retyped_heading_is_the_same_column(scenes, tmp_path):
    photos, rows = (
        photos_in(tmp_path, scenes, 2),
        [("0.png", "Mine", "Brno"), ("1.png", "", "Graz")],
    )
    pairs = write_table(tmp_path / "pairs.csv", ("image", "caption", "home_town"), *rows)
    draft_all(project := taken_in(photos, pairs), "A draft.")
    before = (table := write_catalogue(project)).read_text("utf-8-sig")
    header, _, body = before.partition("\n")
    table.write_text(f"{header.replace('_', ' ').title()}\n{body}")
    write_table(pairs, ("image", "caption", "HOME TOWN"), *rows)
    project = taken_in(photos, pairs)
    assert [i.context for i in project.store.items()] == [{"home_town": town} for *_, town in rows]
    assert table.read_text("utf-8-sig") == before
