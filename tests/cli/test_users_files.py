"""Files as people really have them, in and out."""

import errno
import io
import json
import random
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from fairseq_fsic import Captioner
from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.copies import same_picture
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.images import load_image
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.readers.xmp import caption_among, xmp_values
from tests.commands import ROOT, fsic, refused
from tests.project.folders import QUICK, rows_of, write_table

COLOURS = ("red", "green", "blue")
RATED = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/"
xmp:Rating="4"><dc:subject><rdf:Bag><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    photos = tmp_path_factory.mktemp("colours")
    for colour in COLOURS:
        Image.new("RGB", (40, 30), colour).save(photos / f"{colour}.png")
        (photos / f"{colour}.txt").write_text(f"Un carré {colour}", "utf-8")
    fsic("learn", photos, "--out", project := tmp_path_factory.mktemp("project"), *QUICK)
    return project


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for colour in COLOURS:
        Image.new("RGB", (40, 30), colour).save(f"photos/{colour}.jpg")


def pairs_in(path):
    return {
        e.name: e.captions
        for e in read_captions(Path(path), ReadOptions(), Findings())
        if e.captions
    }


def test_a_table_keeps_all_its_rows_and_columns_and_opens_in_excel(model):
    header = ("sku", "image", "image_id", "Set Name", "split", "note")
    rows = [
        ("A-1", "red.jpg", "7", "First", "left", ""),
        ("A-2", "red.jpg", "8", "First", "", ""),
        ("B-2", "", "9", "", "", ""),
    ]
    write_table(Path("in.csv"), header, *rows)
    fsic("caption", model, "in.csv", "--images", "photos", "--out", "out.csv")
    found = rows_of(Path("out.csv"))
    assert [tuple(row[name].removeprefix("photos/") for name in header) for row in found] == rows
    assert [row["caption"] for row in found] == ["Un carré red"] * 2 + [""]
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    write_table(
        Path("truth.csv"),
        ("image", "caption", "Set Name"),
        *[(f"{c}.jpg", "Un carrÃ©", "First") for c in COLOURS],
    )
    fsic("caption", model, "photos", "--nbest", 2, "--out", "best.csv")
    assert (
        fsic("score", "--references", "truth.csv", "--results", "best.csv", "--json").json["Bleu_1"]
        > 0
    )
    assert (
        "garbled"
        in fsic(
            "prepare", "--pairs", "truth.csv", "--images", "photos", *QUICK[:2], "--out", "data"
        ).err
    )


@pytest.mark.parametrize(
    "top",
    [
        "Spring catalogue,,\n,,\n",
        "Spring catalogue\n\n",
        "sep=,\n",
        "# Exported\n# By: us\nSpring,,\n",
    ],
)
def test_a_title_may_stand_above_a_table_of_context(model, top):
    Path("in.csv").write_text(f"{top}image,title,place\nred.jpg,Bridge,Porto\nblue.jpg,Hall,Brno\n")
    fsic("caption", model, "in.csv", "--images", "photos", "--out", "out.csv")
    assert [
        (row["caption"][-3:], row["title"], row["place"]) for row in rows_of(Path("out.csv"))
    ] == [
        ("red", "Bridge", "Porto"),
        ("lue", "Hall", "Brno"),
    ]


def test_names_go_through_a_linked_folder(model):
    Path("link").symlink_to("photos")
    Path("list.csv").write_text("image\nred.jpg\n")
    fsic("caption", model, "list.csv", "--images", "link", "--out", "link/metadata.jsonl")
    assert json.loads(Path("photos/metadata.jsonl").read_text())["file_name"] == "red.jpg"


def test_sidecars_keep_what_a_person_wrote_and_hide_none_of_it(model):
    (exif := Image.Exif())[0x010E] = "A gift from my aunt"
    Image.new("RGB", (40, 30), "red").save("photos/red.jpg", exif=exif)
    Path("photos/green.xmp").write_text(RATED)
    Path("photos/blue.NEF").write_bytes(b"raw")
    fsic("caption", model, "photos", "--sidecar", "--sidecar-suffix", ".xmp")
    fsic("caption", model, "photos/blue.jpg", "--sidecar")
    assert sorted(p.name for p in Path("photos").glob("*.[xt][mx][pt]")) == [
        "blue.txt",
        "blue.xmp",
        "green.xmp",
    ]
    rated = Path("photos/green.xmp").read_text("utf-8")
    assert (
        caption_among(xmp_values(rated)) == "Un carré green"
        and 'xmp:Rating="4"' in rated
        and "holiday" in rated
    )
    Path("photos/green.xmp").write_text(rated.replace('"4"', '"5"'), "utf-8")
    assert pairs_in("photos") == {"red.jpg": ["A gift from my aunt"]}


def test_wrapped_tags_a_skipped_task_and_a_cell_that_starts_with_a_space():
    Path("photos/red.txt").write_text("red, square,\nplain background,\nno humans")
    assert pairs_in("photos") == {"red.jpg": ["red, square,\nplain background,\nno humans"]}
    tasks = [
        {"image": "/data/upload/1/red.jpg", "id": 1},
        {"image": "blue.jpg", "id": 2, "caption": "Blue"},
    ]
    Path("tasks.json").write_text(json.dumps(tasks))
    Path("pairs.csv").write_text("image,caption,place\nblue.jpg,Blue, Old Town\nred.jpg,,Brno\n")
    assert pairs_in("tasks.json") == pairs_in("pairs.csv") == {"blue.jpg": ["Blue"]}


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_without_its_end_marker_may_have_a_trailer(scenes, progressive):
    Image.open(scenes / "images" / "test-0.png").save(
        file := io.BytesIO(), "jpeg", progressive=progressive
    )
    odd = file.getvalue()[:-2] + b"\0\0SEFH\xff\xc0\0\x02\xff\xd8" + random.Random(0).randbytes(300)
    assert load_image(odd, 500).tobytes() == load_image(file.getvalue(), 500).tobytes()


def invoice(number):
    page = Image.new("RGB", (620, 877), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((40, 40, 580, 120), "navy")
    for line in range(12):
        draw.text(
            (50, 200 + 30 * line),
            f"Item {line}    {number * 37 + 11 if line == 3 else 100} EUR",
            "black",
        )
    return page


def test_pages_of_one_layout_are_no_copies_and_every_image_gets_a_row():
    for number in range(8):
        invoice(number).save(f"photos/{number}.png")
    invoice(0).resize((465, 658)).save("photos/copy.jpg", quality=70)
    assert same_picture(Path("photos/0.png"), Path("photos/copy.jpg"))
    write_table(
        Path("pairs.csv"), ("image", "caption"), *[(f"{n}.png", f"Invoice {n}") for n in range(4)]
    )
    write_table(Path("valid.csv"), ("image", "caption"), ("4.png", "Invoice 4"))
    fsic(
        "learn",
        "photos",
        "--pairs",
        "pairs.csv",
        "--valid",
        "valid.csv",
        "--out",
        "project",
        *QUICK,
    )
    counts = json.loads(Path("project/data/dataset.json").read_text())["counts"]
    assert (counts["paired_images"], counts["unpaired_images"]) == (4, 12 - 4 - 1)
    assert [bool(row["caption"]) for row in rows_of(Path("project/captions.csv"))] == [True] * 12


def test_lookup_refuses_an_opening(model):
    assert "copies captions" in refused("caption", model, "photos", "--starts-with", "A")


def test_a_caption_or_a_context_beyond_the_models_room_is_refused(tiny_model):
    flags = ["--pretrained-model", tiny_model(), *QUICK[:2]]
    write_table(Path("long.csv"), ("image", "caption"), ("red.jpg", "xq " * 6000))
    assert "there is room for" in refused(
        "learn", "photos", "--pairs", "long.csv", "--out", "a", *flags
    )
    names = [f"column{i}" for i in range(20)]
    write_table(
        Path("wide.csv"), ("image", "caption", *names), ("red.jpg", "Red", *["xq " * 100] * 20)
    )
    command = ["learn", "photos", "--pairs", "wide.csv", "--out", "b", "--context", ",".join(names)]
    assert "there is room for" in refused(*command, *flags)


def test_an_export_tells_no_path_of_this_machine(data, run, tiny_model, tmp_path, monkeypatch):
    flags = [
        "--pretrained-model",
        tiny_model(),
        *"--cpu --scale 0.05 --decode-beam 2 --max-valid-images 1".split(),
    ]
    fsic("train", shutil.copytree(data, "data"), "--save-dir", "run", *flags)
    fsic("export", "run", "--out", "out/adapter", "--no-score")
    fsic("export", "run", "--out", "out/merged", "--merged")
    fsic("export", run, "--out", "out/onnx", "--onnx", "--no-score")
    places = [str(one).encode() for one in (tmp_path.parent, ROOT, sys.prefix)]
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    assert [file for file in files if any(place in file.read_bytes() for place in places)] == []
    assert Captioner.load("out/adapter").caption("photos/red.jpg")
    monkeypatch.setenv("XDG_STATE_HOME", "elsewhere")
    assert "--pretrained-model" in refused("caption", "out/adapter", "photos")
    assert fsic("caption", "out/adapter", "photos/red.jpg", "--pretrained-model", tiny_model()).out


def test_a_full_disk_names_the_file():
    with pytest.raises(OSError, match=r"out\.csv"), replacing(Path("out.csv")):
        raise OSError(errno.ENOSPC, "No space left on device")
