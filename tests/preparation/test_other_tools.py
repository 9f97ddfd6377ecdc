"""What other tools save gives the clean file's result, or a question."""

import io
import json
import shutil
import struct
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from PIL import Image, PngImagePlugin

from fairseq_fsic.readers.tables import format_table
from tests.commands import refused
from tests.preparation.test_files import pairs, prepare

CLEAN = {"img/a.png": ["A red cup."], "img/b b.png": ["Ein Käfer."]}
ROWS = [(name.removeprefix("img/"), text) for name, (text,) in CLEAN.items()]
PARAGRAPHS = "A red disc. It is flat.\n\n**Details:**\n\n- Its edge is sharp.\n  - Very."


def chat(name, text, key="messages", role="role", content="content", model="assistant"):
    turns = [
        {role: "system", content: "Be brief."},
        {role: "user", content: "<image>\nWhat is it?"},
    ]
    return {"images": [name], key: [*turns, {role: model, content: text}]}


def parts(name, text):
    asked = [{"type": "image_url", "image_url": {"url": name}}, {"type": "text", "text": "What?"}]
    answer = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    return {"messages": [{"role": "user", "content": asked}, answer]}


def task(number, name, text):
    def result(said):
        return [{"type": "textarea", "from_name": "answer", "value": {"text": [said]}}]

    annotations = [{"result": result(text)}, {"result": result("Skipped"), "was_cancelled": True}]
    data = {"captioning": f"/data/upload/2/0a1b2c3{number}-{name.replace(' ', '%20')}"}
    return {
        "id": number,
        "data": data,
        "annotations": annotations,
        "predictions": [{"result": result("A guess")}],
    }


def url(name):
    return f"https://cdn.shop.example/files/{name.replace(' ', '%20')}?v=17"


SAVED = {
    "conversations": json.dumps(
        [chat(*row, "conversations", "from", "value", "gpt") for row in ROWS]
    ),
    "messages": "\n".join(json.dumps(chat(*row)) for row in ROWS),
    "messages with parts": json.dumps({"data": [parts(*row) for row in ROWS]}),
    "label studio": json.dumps([task(i, *row) for i, row in enumerate(ROWS)]),
    "shop": format_table(
        [("Handle", "Body (HTML)", "Image Src", "Image Alt Text")]
        + [("x", "<p>Buy,\n<b>now</b>,\n or never</p>", url(name), text) for name, text in ROWS]
    ),
    "html": format_table(
        [("ID", "Description", "Images")]
        + [
            (7, f"<p>{text.replace('ä', '&auml;').replace(' ', ' <b>', 1)}</b></p>\\n", name)
            for name, text in ROWS
        ]
    ),
    "two columns of names": format_table(
        [("file", "image", "caption")] + [(f"raw-{i}.jpg", *row) for i, row in enumerate(ROWS)]
    ),
    "any heading": format_table([("Bild", "Caption"), *ROWS]),
}


@pytest.mark.parametrize("form", SAVED)
def test_records_and_tables_of_other_tools(write, form):
    write(*CLEAN, saved=SAVED[form])
    data = prepare("--pairs saved --images img")
    assert pairs(data) == CLEAN
    assert all(kind.startswith("names matched") for kind in data.manifest["findings"])


def test_a_tasks_number_is_not_taken_for_its_image(write):
    write(
        "1.jpg",
        "2.jpg",
        saved="caption,captioning,id\nTwo,/data/upload/1/9f8e7d63-2.jpg,1\nOne,/x/1.jpg,2",
    )
    assert pairs(prepare("--pairs saved")) == {"2.jpg": ["Two"], "1.jpg": ["One"]}


@pytest.mark.parametrize(
    "header", ["SourceFile,FileName,x", "Original,FileName,x", "x,FileName,Directory"]
)
def test_the_column_that_tells_folders_apart_wins(write, header):
    whole = "x," not in header
    rows = [
        (f"{d}/1.jpg" if whole else "", "1.jpg", "" if whole else d, f"In {d}")
        for d in (".", "./trip")
    ]
    write("1.jpg", "trip/1.jpg", saved=format_table([(*header.split(","), "Description"), *rows]))
    assert pairs(prepare("--pairs saved")) == {"1.jpg": ["In ."], "trip/1.jpg": ["In ./trip"]}


@pytest.mark.parametrize(
    "cell",
    ["{0}, {1}", "{0}|{1}", "['{0}', '{1}']", "https://x.example/{0}?v=1 https://x.example/{1}"],
)
def test_several_images_in_a_cell(write, cell):
    write(
        "a.jpg",
        "b.jpg",
        saved=format_table([("Images", "Description"), (cell.format("a.jpg", "b.jpg"), "A cup")]),
    )
    assert pairs(prepare("--pairs saved")) == {"a.jpg": ["A cup"], "b.jpg": ["A cup"]}


@pytest.mark.parametrize(
    ("images", "texts", "flags", "question"),
    [
        ("a.png b.png", {"p": "image,photo,caption\na.png,b.png,One"}, "p", "--image-column"),
        ("a.png i/a.png", {"p": "image,caption\na.png,One"}, "p --images i", "a.png could be"),
        ("s/a.png s/a.jpg", {"s/a.txt": "One"}, "s", "Call it a.jpg.txt or a.png.txt"),
        ("s/a.png", {"s/a.txt": "A dog runs.\n\nIt is sunny."}, "s", "--sidecars whole"),
    ],
)
def test_what_could_mean_two_things_gets_a_question(write, images, texts, flags, question):
    write(*images.split(), **texts)
    assert question in refused("prepare", "--out", "data", "--pairs", *flags.split())


@pytest.mark.parametrize(
    ("text", "flags", "captions"),
    [
        (PARAGRAPHS.replace("\n", "\r\n"), "", [PARAGRAPHS]),
        (
            wrapped := "A flat drawing shows one large red disc in the\nmiddle of a square.",
            "",
            [wrapped],
        ),
        (
            "A dog runs .\nA brown dog is running .",
            "",
            ["A dog runs .", "A brown dog is running ."],
        ),
        ("One.\nTwo.", "--sidecars whole", ["One.\nTwo."]),
        ("One. Two.\n\nThree.", "--sidecars lines", ["One. Two.", "Three."]),
    ],
)
def test_a_sidecar_is_one_caption_or_has_one_on_each_line(write, text, flags, captions):
    write("s/a.png", **{"s/a.txt": text})
    data = prepare(f"--pairs s --strict {flags}")
    assert pairs(data) == {"s/a.png": captions} and data.caption(0) == captions[0]


XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description><rdf:Alt>
<rdf:li xml:lang="fr">Autre</rdf:li><rdf:li xml:lang="x-default">Ein Käfer &amp; 猫</rdf:li>
</rdf:Alt></dc:description></rdf:Description></rdf:RDF></x:xmpmeta>""".encode()
TEXT = "Ein Käfer & 猫"


def picture(kind="jpeg", **options):
    Image.new("RGB", (8, 8), "blue").save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(text):
    (block := Image.Exif())[0x010E] = text.encode()
    return block


def iptc():
    fields = (
        b"\x1c\x01\x5a\0\3\x1b%G\x1c\x02\x78"
        + struct.pack(">H", len(TEXT.encode()))
        + TEXT.encode()
    )
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(fields)) + fields + b"\0"
    return picture()[:2] + b"\xff\xed" + struct.pack(">H", len(block) + 2) + block + picture()[2:]


def png_text():
    (info := PngImagePlugin.PngInfo()).add_itxt("Description", TEXT)
    return picture("png", pnginfo=info)


@pytest.mark.parametrize(
    "files",
    [
        {"a.jpg": picture(xmp=XMP, exif=exif("An older text"))},
        {"a.jpg": picture("webp", xmp=XMP)},
        {"a.jpg": iptc()},
        {"a.jpg": picture(exif=exif(TEXT))},
        {"a.jpg": png_text()},
        {"a.jpg": picture(), "a.jpg.xmp": XMP},
        {
            "a.jpg": picture(),
            "a.jpg.supplemental-metadata.json": json.dumps({"description": TEXT}),
            "metadata.json": "{}",
        },
        {
            "a.jpg": picture(xmp=XMP.replace(b"Ein", b"Kein")),
            "a.txt": TEXT,
            "a.json": '{"caption": "Other"}',
        },
    ],
    ids=["xmp", "webp", "iptc", "exif", "png", "xmp sidecar", "json sidecar", "text first"],
)
def test_captions_of_photo_managers(write, files):
    write(**{f"s/{name}": content for name, content in files.items()})
    Image.new("RGB", (8, 8)).save("s/b.jpg", exif=exif("OLYMPUS DIGITAL CAMERA   "))
    data = prepare("--pairs s --strict")
    assert pairs(data) == {"s/a.jpg": [TEXT]} and data.counts["unpaired_images"] == 1


def test_masks_are_no_images_and_every_other_image_is_read_or_named(write):
    write(
        "s/a.jpg", "s/a-masklabel.png", "s/face-mask.png", **{"s/a.txt": "One", "s/c.svg": "<svg/>"}
    )
    Image.new("RGB", (8, 8), "blue").save("s/b.tga")
    data = prepare("--pairs s")
    assert [*pairs(data, "unpaired")] == ["s/b.tga", "s/face-mask.png"]
    assert "c.svg" in data.manifest["findings"]["unreadable images, left out"][0]


def test_a_backslash_in_a_files_name(write):
    write("s/a\\b.png", "s/c\\d.png", **{"s/a\\b.txt": "One"})
    data = prepare("--pairs s --unpaired-images s --strict")
    assert pairs(data) == {"s/a\\b.png": ["One"]} and [*pairs(data, "unpaired")] == ["s/c\\d.png"]


def test_line_breaks_and_other_columns_are_kept(write):
    text = "Plates, cups.\nThen a, b and c."
    write("a.png", p=format_table([("image", "caption", "place"), ("a.png", text, "Oslo")]))
    data = prepare("--pairs p --strict")
    assert (data.caption(0), data.parts["train"].entries[0].context) == (text, {"place": "Oslo"})
    assert data.vocabulary.decode(data.vocabulary.encode(text)) == text


def test_a_workbook_with_excels_escapes_and_a_far_formatted_cell(write):
    book = openpyxl.Workbook()
    for row in (("image", "caption"), ("a.png", "One.BREAK\nTwo.")):
        book.active.append(row)
    for row in range(1, 300):
        book.active.cell(row, 16384).number_format = "0.00"
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("p.xlsx", "w") as excels:
        for name in plain.namelist():
            excels.writestr(name, plain.read(name).replace(b"BREAK", b"_x000D_"))
    write("a.png")
    assert pairs(prepare("--pairs p.xlsx --strict")) == {"a.png": ["One.\nTwo."]}


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("prlimit"), reason="it needs prlimit"
)
def test_a_small_file_needs_little_memory(write):
    write(p="image,caption\na.png,One")
    code = "import pathlib, fairseq_fsic.readers.text as t; "
    code += "print(t.UserFile(pathlib.Path('p')).lines[1])"
    assert (
        subprocess.check_output(["prlimit", f"--as={2**30}", sys.executable, "-c", code])
        == b"a.png,One\n"
    )
