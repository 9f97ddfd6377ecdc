"""Several fields for each image: in the user's files, in the catalogue and in XMP."""

import json
import shutil
from pathlib import Path

import pytest

from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.readers import xmp
from tests.commands import call, fsic, refused
from tests.project.folders import (
    QUICK,
    captions,
    draft_all,
    history,
    item_of,
    rewrite,
    rows_of,
    taken_in,
    textures_in,
    typed,
    write_table,
)

FIELDS = ["title", "alt text", "keywords"]
NAMED = [word for name in FIELDS for word in ("--field", name)]
LEARN = ["learn", "photos", "--pairs", "shop.csv", "--out", "project", *QUICK]
TABLE = Path("project/captions.csv")
ROWS = [
    ("0.png", "Mug", "A blue mug stands on a shelf.", "mug, blue, shelf, kitchen", "A-1"),
    ("1.png", "Cup", "A white cup stands on its saucer.", "cup, white, saucer, kitchen", "A-2"),
    ("2.png", "Bowl", "An oak bowl holds three pears.", "bowl, oak, pears, kitchen", "A-3"),
    ("3.png", "Hat", "", "", "A-4"),
    ("4.png", "", "", "", "A-5"),
]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(Path("shop.csv"), ("image", *FIELDS, "sku"), *ROWS)
    return textures_in(tmp_path, 5)


def in_xmp(file):
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not installed")
    (found,) = call("exiftool", "-json", "-G1", "-XMP:all", file).json
    return {name: value for name, value in found.items() if name.startswith("XMP")}


def test_a_filled_cell_stays_and_the_empty_ones_of_its_row_are_written():
    fsic(*LEARN, *NAMED)
    rows = rows_of(TABLE)
    assert [tuple(row[name] for name in ("image", *FIELDS, "sku")) for row in rows[:3]] == ROWS[:3]
    assert [rows[3][f"{name} written_by"] for name in FIELDS] == [
        "person",
        *["lookup (model 1)"] * 2,
    ]
    assert rows[3]["title"] == "Hat"
    for column, name in enumerate(FIELDS, 1):
        assert rows[4][name] in [row[column] for row in ROWS if row[column]]
    fsic(*LEARN)  # the project knows its fields
    assert rows_of(TABLE) == rows


def test_a_correction_belongs_to_its_cell(photos):
    draft_all(project := taken_in(photos, "shop.csv", field=FIELDS), "A draft")
    write_catalogue(project)
    typed(project, "4.png", "Typed", field="title")
    changes = {"4.png": {"keywords": "mine, own"}, "3.png": {"alt text accepted": "x"}}
    rewrite(TABLE, lambda row: changes.get(row["image"]))
    project = taken_in(photos, "shop.csv", field=FIELDS)
    assert item_of(project, "4.png").texts(FIELDS) == {"title": "Typed", "keywords": "mine, own"}
    assert item_of(project, "3.png").texts(FIELDS) == {"title": "Hat", "alt text": "A draft"}
    assert history(project, "4.png", "keywords") == ["mine, own"]


def test_columns_that_look_like_fields_get_a_message_and_can_be_named_later(photos):
    assert "give --field 'alt text' --field title --field keywords" in fsic(*LEARN).err
    rewrite(TABLE, lambda row: {"alt text": "Mine"} if row["image"] == "4.png" else None)
    project = taken_in(photos, "shop.csv", field=FIELDS)
    assert [item.texts(FIELDS) for item in project.store.items()] == [
        *[dict(zip(FIELDS, row[1:4], strict=True)) for row in ROWS[:3]],
        {"title": "Hat"},
        {"alt text": "Mine"},
    ]
    assert item_of(project, "0.png").context == {"sku": "A-1"}
    project = taken_in(photos, "shop.csv", caption_column=["alt text"])
    assert captions(project) == {row[0]: row[2] for row in ROWS[:3]} | {"4.png": "Mine"}
    assert [row["title"] for row in rows_of(TABLE)] == [row[1] for row in ROWS]


def test_caption_columns_of_different_kinds_are_refused_with_the_remedy():
    columns = [word for name in FIELDS for word in ("--caption-column", name)]
    assert "give --field title --field 'alt text' --field keywords" in refused(*LEARN, *columns)


def test_a_field_that_no_table_has_is_refused(photos):
    assert "'titel'" in refused(*LEARN, "--field", "titel", "--field", "keywords")
    assert not Path("project").exists()


def test_keywords_may_be_a_list_in_json(photos):
    records = [{"image": "0.png", "title": "Mug", "alt text": "A mug.", "keywords": ["a", "b"]}]
    Path("shop.json").write_text(json.dumps(records))
    item = item_of(taken_in(photos, "shop.json", field=FIELDS), "0.png")
    assert item.texts(FIELDS) == {"title": "Mug", "alt text": "A mug.", "keywords": "a, b"}


def test_each_field_goes_to_its_own_place_in_xmp_and_comes_back(photos):
    draft_all(project := taken_in(photos, "shop.csv", field=FIELDS), "A draft")
    assert save_sidecars(project, True, ".xmp")["written"] == 5
    assert in_xmp("photos/0.xmp") == {
        "XMP-dc:Title": "Mug",
        "XMP-iptcCore:AltTextAccessibility": "A blue mug stands on a shelf.",
        "XMP-dc:Subject": ["mug", "blue", "shelf", "kitchen"],
    }
    typed(project, "0.png", "Beaker", field="title")
    assert save_sidecars(project, True, ".xmp")["written"] == 1
    shutil.rmtree("project")
    project = taken_in(photos, field=FIELDS)
    assert item_of(project, "0.png").texts(FIELDS) == dict(
        zip(FIELDS, ("Beaker", *ROWS[0][2:4]), strict=True)
    )
    assert item_of(project, "3.png").texts(FIELDS) == {"title": "Hat"}


def test_a_project_of_tags_writes_keywords(photos):
    project = taken_in(photos, "shop.csv", caption_column=["keywords"])
    save_sidecars(project, False, ".xmp")
    assert in_xmp("photos/1.xmp") == {"XMP-dc:Subject": ["cup", "white", "saucer", "kitchen"]}


@pytest.mark.parametrize(("length", "place"), [(250, xmp.ALT_TEXT), (251, xmp.EXTENDED)])
def test_a_long_caption_is_an_extended_description(photos, length, place):
    typed(project := taken_in(photos), "0.png", text := ("A long one. " * 30)[: length - 1] + "x")
    save_sidecars(project, False, ".xmp")
    assert xmp.xmp_values(Path("photos/0.xmp").read_bytes()) == {xmp.DESCRIPTION: text, place: text}


def test_an_alt_text_beside_a_cameras_description_stays(photos):
    values = {xmp.DESCRIPTION: "OLYMPUS DIGITAL CAMERA", xmp.ALT_TEXT: "My aunt's garden"}
    (file := Path("photos/4.xmp")).write_text(before := xmp.with_values(b"", values))
    fsic(*LEARN)
    fsic("caption", "project", "photos", "--sidecar", "--sidecar-suffix", ".xmp")
    assert file.read_text() == before and Path("photos/3.xmp").exists()
    assert save_sidecars(taken_in(photos, "shop.csv"), True, ".xmp")["kept"] == 1
    assert file.read_text() == before


@pytest.mark.parametrize("after", [{"field": FIELDS}, {"caption_column": ["title"]}])
def test_a_catalogue_from_before_a_change_of_fields_misleads_nobody(photos, after):
    draft_all(project := taken_in(photos, "shop.csv"), "A draft")
    left_open = write_catalogue(project).read_bytes()
    typed(project, "0.png", "Typed")
    taken_in(photos, "shop.csv", **after)
    before = rows_of(TABLE)
    TABLE.write_bytes(left_open)
    rewrite(TABLE, lambda row: {"title": "Beaker"} if row["image"] == "1.png" else None)
    project = taken_in(photos, "shop.csv", **after)
    rows = rows_of(TABLE)
    assert [row["title"] for row in rows] == ["Mug", "Beaker", "Bowl", "Hat", ""]
    assert rows[0]["alt text"] == "Typed" and rows[2:] == before[2:]
    assert history(project, "0.png", "alt text") == [ROWS[0][2], "Typed"]


def test_a_heading_that_is_renamed_holds_the_same_captions(photos):
    typed(taken_in(photos, "shop.csv"), "4.png", "Typed")
    write_table(Path("shop.csv"), ("image", "title", "wording", "keywords", "sku"), *ROWS)
    project = taken_in(photos, "shop.csv", caption_column=["wording"])
    assert captions(project) == {row[0]: row[2] for row in ROWS[:3]} | {"4.png": "Typed"}


def test_keywords_that_come_back_from_xmp_keep_the_persons_separator(photos):
    project = taken_in(photos, field=FIELDS)
    for keywords in ("mug; blue; shelf; kitchen", "mug; red; shelf; kitchen"):
        for name in ("0.png", "1.png", "2.png"):
            typed(project, name, keywords, field="keywords")
        assert save_sidecars(project, False, ".xmp")["written"] == 3
        assert item_of(project, "0.png").texts(FIELDS) == {"keywords": keywords}
    assert not project.store.count("disputed")
