"""Users' files and folders, through `prepare` and `score`."""

import json
import os
import shlex
import shutil
import zipfile

import openpyxl
import pyarrow.parquet
import pytest
from PIL import Image

from fairseq_fsic.data.dataset import PreparedData
from tests.commands import fsic, refused


def prepare(flags):
    fsic("prepare", *shlex.split(flags), "--encoder", "pixels", "--out", "data")
    return PreparedData("data")


def pairs(data, part="train"):
    return {os.path.relpath(entry.path): entry.captions for entry in data.parts[part].entries}


def test_a_caption_belongs_to_the_image_beside_it(write):
    write("img/c.png", "more/c.png", "valid/c.png")
    write(**{"p.csv": "image,caption\nc.png,One", "more/c.txt": "Two"})
    write(**{"valid/metadata.csv": "file_name,text\nc.png,Three"})
    data = prepare("--pairs p.csv --images img --pairs more --valid valid/metadata.csv")
    assert pairs(data) == {"img/c.png": ["One"], "more/c.png": ["Two"]}
    assert pairs(data, "valid") == {"valid/c.png": ["Three"]}


def test_sidecars_of_every_name_are_read_and_orphans_are_named(write):
    write("s/a.png", "s/b.png", "s/C.png")
    write(**{"s/a.png.txt": "One", "s/b.caption": "Two", "s/c.TXT": "Three", "s/lost.txt": "x"})
    data = prepare("--pairs s")
    assert pairs(data) == {"s/a.png": ["One"], "s/b.png": ["Two"], "s/C.png": ["Three"]}
    assert data.manifest["findings"] == {"captions without an image, left out": ["s/lost.txt"]}


def test_folders_named_after_splits(write):
    write("s/train/0.png", "s/validation/0.png", "s/test/0.png")
    write(**{"s/train/metadata.csv": "file_name,text\n0.png,One", "s/validation/0.txt": "Two"})
    write(**{"s/test/metadata.jsonl": '{"file_name": "0.png", "text": "Three"}'})
    data = prepare("--pairs s")
    assert [pairs(data, part) for part in ("train", "valid", "test")] == [
        {"s/train/0.png": ["One"]},
        {"s/validation/0.png": ["Two"]},
        {"s/test/0.png": ["Three"]},
    ]


def test_loose_names_match_only_where_one_image_fits(write):
    write(
        *(f"img/{n}" for n in "a.png B.JPG c.png d.png e.png e.jpg f.png g.png sub/h.png".split())
    )
    sure = ["a", "b.jpg", "C:\\Users\\x\\img\\c.png", "/data/upload/1/0a1b2c3d-d.png", "x/SUB/h"]
    unsure = ["e", "cats/f.png", "dogs/f.png", "sub/g.png"]
    write(**{"p.csv": "image,caption\n" + "".join(f"{name},Of it\n" for name in sure + unsure)})
    data = prepare("--pairs p.csv --images img")
    assert [*pairs(data)] == [f"img/{n}" for n in "a.png B.JPG c.png d.png sub/h.png".split()]
    assert [entry.id for entry in data.parts["train"].entries] == sure
    assert sorted(map(len, data.manifest["findings"].values())) == [3, 4, 5]


def test_an_encoding_names_its_file_as_the_message_advises(write):
    write(
        "a.png", **{"my pairs.csv": "image,caption\na.png,café".encode("cp1252"), "c.txt": "it’s"}
    )
    flags = "--pairs 'my pairs.csv' --unpaired-captions c.txt"
    message = refused("prepare", *shlex.split(flags), "--out", "data")
    assert "my pairs.csv, line 2" in message
    data = prepare(f"{flags} {message.partition('as in ')[2]}")
    assert [data.caption(0), data.caption(1)] == ["café", "it’s"]


def test_a_hub_data_set_with_embedded_images(write, tmp_path):
    write("0.png", "1.png", "2.png")
    (tmp_path / "repo" / "data").mkdir(parents=True)
    for split, numbers in (("train", (0, 1, 1)), ("test", (2,))):
        rows = [
            {
                "image": {"bytes": (tmp_path / f"{i}.png").read_bytes(), "path": None},
                "text": f"No {i}",
            }
            for i in numbers
        ]
        table = pyarrow.Table.from_pylist(rows)
        pyarrow.parquet.write_table(table, f"repo/data/{split}-00000-of-00001.parquet")
    data = prepare("--pairs repo")
    found = {Image.open(path).getpixel((0, 0))[0]: texts for path, texts in pairs(data).items()}
    assert found == {0: ["No 0"], 9: ["No 1", "No 1"]} and data.counts["test_images"] == 1


def test_every_sheet_of_a_workbook_is_read_or_named(write):
    write("1.png", "2.png")
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    for title, number in (("Train", 1), ("Test", 2)):
        sheet = book.create_sheet(title)
        sheet.append(["Photo", "Description"])
        sheet.append([number, f"No {number}"])
    book.save("p.xlsx")
    data = prepare("--pairs p.xlsx")
    assert (pairs(data), pairs(data, "test")) == ({"1.png": ["No 1"]}, {"2.png": ["No 2"]})
    assert "sheets without a caption table, left out" in data.manifest["findings"]


@pytest.mark.parametrize("flag", ["--pairs", "--images", "--unpaired-images"])
def test_an_archive_gets_advice(write, flag):
    write("a.png", **{"p.csv": "image,caption\na.png,One"})
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.write("a.png")
    assert "npack" in refused("prepare", "--pairs", "p.csv", flag, "photos.zip", "--out", "data")


def test_odd_characters_stay_in_the_data_and_off_the_terminal(write):
    write("a.png", os.fsdecode(b"u/caf\xe9.png"))
    write(**{"p.csv": "image,caption\na.png,Bars ▁▅ and \x1b[2J\n\x1b]0;x\x07.png,Lost"})
    printed = fsic(
        "prepare", *"--pairs p.csv --unpaired-images u --encoder pixels --out data".split()
    )
    assert "\\u001b]0;x" in printed.err and "\x1b" not in printed.err + printed.out
    data = PreparedData("data")
    assert (data.caption(0), data.counts["unpaired_images"]) == ("Bars ▁▅ and \x1b[2J", 1)


def test_a_folder_that_is_named_like_ours_keeps_its_files(write, tmp_path):
    write("a.png", **{"p.csv": "image,caption\na.png,One", "data.partial/thesis.npy": "mine"})
    prepare("--pairs p.csv")
    assert [path.name for path in (tmp_path / "data.partial").iterdir()] == ["thesis.npy"]


TEXTS = {100: "a red kite over a field", 101: "two cups on a shelf"}


@pytest.mark.parametrize(
    ("references", "result"),
    [
        ("image_id,caption\n{0},{1}", lambda i: {"image_id": i}),
        ('{{"image_id": {0}, "caption": "{1}"}}', lambda i: {"image_id": str(i)}),
        ('{{"image": "x{0}.jpg", "image_id": {0}, "caption": "{1}"}}', lambda i: {"image_id": i}),
        ("image_id,caption\n{0},{1}", lambda i: {"image": f"x{i}.jpg", "image_id": i}),
        ("image,caption\nx{0}.jpg,{1}", lambda i: {"image": f"/photos/x{i}.jpg", "agreement": 1}),
    ],
)
def test_score_finds_the_references_of_a_result(write, references, result):
    results = [result(i) | {"caption": text} for i, text in reversed(TEXTS.items())]
    write(r="\n".join(references.format(*one) for one in TEXTS.items()), o=json.dumps(results))
    scores = fsic("score", "--references", "r", "--results", "o", "--json").json
    assert scores["CIDEr"] == pytest.approx(1000)


def test_flagged_captions_are_not_scored(write):
    canned = "Quality issues are too severe."
    notes = [{"image_id": i, "caption": text} for i, text in TEXTS.items()]
    notes.append({"image_id": 100, "caption": canned, "is_precanned": True})
    write(r=json.dumps({"images": [{"id": i} for i in TEXTS], "annotations": notes}))
    write(o=json.dumps([{"image_id": i, "caption": canned} for i in TEXTS]))
    printed = fsic("score", "--references", "r", "--results", "o", "--json")
    assert printed.json["CIDEr"] == 0 and "rejected, left out (1)" in printed.err


@pytest.mark.parametrize(("flags", "status"), [("--meteor", 0), ("--tokenizer ptb", 2)])
def test_a_dying_java_is_quoted(write, tmp_path, monkeypatch, flags, status):
    """One score may be left out, but another tokeniser would change them all."""
    write(**{"bin/java": "#!/bin/sh\necho 'no room for the heap' >&2\nexit 1\n"})
    write(r="image,caption\na.png,One", o='[{"image_id": "a.png", "caption": "One"}]')
    (tmp_path / "bin" / "java").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    assert shutil.which("java").startswith(str(tmp_path))
    printed = fsic("score", "--references", "r", "--results", "o", *flags.split(), status=status)
    assert "no room for the heap" in printed.err
