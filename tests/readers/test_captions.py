import gzip
import json
import os
from pathlib import Path

import pytest
from PIL import Image

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.corpus import read_corpus
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.readers.tables import format_table
from tests.commands import real

CLEAN = {"a.jpg": ["A dog, running", "Two dogs"], "猫 1.png": ["Ein Käfer"]}
RECORDS = [{"file_name": name, "text": captions} for name, captions in CLEAN.items()]
ROWS = 'a.jpg,"A dog, running"\na.jpg,Two dogs\n猫 1.png,Ein Käfer\n'
BARE = "a.jpg{0}A dog, running\na.jpg{0}Two dogs\n猫 1.png{0}Ein Käfer\n".format
SAVED = {
    "csv": "image,caption\n" + ROWS,
    "excel": "\ufeffsep=;\r\nImage;CAPTION\r\n" + BARE(";").replace("\n", "\r\n") + ";\r\n",
    "title and empty rows": "My photos, 2024\n\n,\nFile Name,Text\n\n" + ROWS + "\n,\n",
    "old mac": "image,caption\r" + ROWS.replace("\n", "\r"),
    "tabs": "image_name\tcomment\n" + BARE("\t"),
    "pipes": "image_name| comment_number| comment\n" + BARE("| 0| "),
    "wide": 'caption_0,caption_1,image\n"A dog, running",Two dogs,./a.jpg\nEin Käfer,,猫 1.png',
    "decomposed": "image,caption\n" + ROWS.replace("ä", "a\u0308"),
    "two files in one": "image,caption\n" + ROWS.replace("猫", "image,caption\n猫"),
    "token file": BARE("#0\t"),
    "token file with spaces": BARE("#zhc#1 "),
    "no header": ROWS,
    "the text first": "A dog, running\ta.jpg\nTwo dogs\ta.jpg\nEin Käfer\t猫 1.png",
    "unicode text": ("image\tcaption\n" + BARE("\t")).replace("\n", "\r\n").encode("utf-16"),
    "python list": f'image,captions\na.jpg,"{CLEAN["a.jpg"]}"\n猫 1.png,"[""Ein K\\u00e4fer""]"',
    "numpy list": "image\tcaption\na.jpg\t['A dog, running' 'Two dogs']\n猫 1.png\t['Ein Käfer']",
    "map": json.dumps(CLEAN),
    "map of records": json.dumps({name: {"caption": texts} for name, texts in CLEAN.items()}),
    "map under a key": json.dumps({"version": 1, "captions": CLEAN}),
    "columns": json.dumps({"image": list(CLEAN), "caption": list(CLEAN.values())}),
    "list of lists": json.dumps(list(CLEAN.items())),
    "textcaps": json.dumps(
        {
            "dataset_name": "textcaps",
            "data": [
                {"image_id": n[:-4], "image_name": n[:-4], "image_path": n, "caption_str": c}
                | {"caption_tokens": c.split(), "reference_strs": cs}
                for n, cs in CLEAN.items()
                for c in cs
            ],
        }
    ),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json list": json.dumps(RECORDS, indent=2),
    "karpathy": json.dumps(
        {
            "images": [
                {"filename": n, "sentences": [{"raw": c} for c in cs]} for n, cs in CLEAN.items()
            ]
        }
    ),
    "coco": json.dumps(
        {
            "images": [{"id": i, "file_name": name} for i, name in enumerate(CLEAN)],
            "annotations": [
                {"image_id": i, "caption": f"{c}\n"}
                for i, cs in enumerate(CLEAN.values())
                for c in cs
            ],
        }
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(content, findings=None, **options):
        path = tmp_path / "captions.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_captions(path, ReadOptions(**options), findings or Findings())

    return read


def by_name(entries):
    return {entry.name: entry.captions for entry in entries}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_clean_result(read, form):
    findings = Findings()
    assert by_name(read(SAVED[form], findings)) == CLEAN
    assert not findings.items


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("Foto,Notiz\n" + ROWS, "no image column and caption column"),
        ("image,caption,comment\na,b,c", "--caption-column"),
        ('image,caption\na.jpg,"open\nb.jpg,two', "line 2: a quote"),
        ("image,caption\na.jpg,Käfer".encode("cp1252"), "line 2: the byte 0xe4.*--encoding"),
        ('image,caption\na.jpg,"open\nb.jpg,27"\nc.jpg,x', "line 2: a quote"),
        ('{"a.jpg": "one", "a.jpg": "two"}', "'a.jpg' has two values"),
        ("{\\rtf1 A cat}", "RTF"),
        ("image,caption\n".encode("utf-16-le"), "--encoding"),
        (b"PK\x03\x04", "Unpack an archive"),
        ("image,caption\na.jpg," + "x" * 20_001, "line 2: a caption longer than 20,000"),
        ("image,caption\na.jpg," + "x" * 200_000, "line 2: longer than 200,000"),
        ("[" * 100_000, "nested more than 32"),
        ("[" * 33 + "]" * 33, "nested more than 32"),
        ('{"images": [', "not valid JSON"),
        ('{"images": [{"filename": "a.jpg"}]}', "lacks 'sentences'"),
        ('{"images": [{"id": 1}, {"id": 1}], "annotations": []}', "id 1 is repeated"),
        ('{"image": "a.jpg", "caption": 7}', "must be text"),
        ("image,caption,split\na.jpg,x,train\na.jpg,y,test", "two splits"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_input_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"captions.txt.*{message}"):
        read(content)


def test_flags_name_columns_and_the_encoding(read):
    content = "Foto;Notiz;text\na.jpg;Käfer;x".encode("cp1252")
    entries = read(content, encoding="cp1252", image_column="foto", caption_columns=("Notiz",))
    assert by_name(entries) == {"a.jpg": ["Käfer"]}


@pytest.mark.parametrize(
    "content",
    [
        "image_name| comment_number| comment\na.jpg| 4   A dog runs\nb.jpg| 0| fine",
        "image,caption\na.jpg,A dog, running\nb.jpg,fine",
        "image,caption\n,merged cell\nb.jpg,fine",
    ],
)
def test_a_broken_row_is_named_and_the_others_are_kept(read, content):
    findings = Findings()
    assert by_name(read(content, findings)) == {"b.jpg": ["fine"]}
    assert "line 2" in findings.summary()[0]


def test_quotes_are_plain_text_in_token_files_and_raw_tsv(read):
    for content in ('a.jpg#0\t"Stop" sign', 'image\tcaption\na.jpg\t"Stop" sign'):
        assert read(content)[0].captions == ['"Stop" sign']


def test_a_stray_quote_and_an_inch_mark_do_not_fuse_rows(read):
    found = by_name(read('image\tcaption\na.jpg\t"Stop\nb.jpg\tA dog\nc.jpg\tOf 27"\n'))
    assert found == {"a.jpg": ['"Stop'], "b.jpg": ["A dog"], "c.jpg": ['Of 27"']}


@pytest.mark.parametrize(
    ("content", "captions", "finding"),
    [
        ("image,caption\na.jpg,NA\na.jpg,#N/A\na.jpg,Nan bread", ["Nan bread"], "missing value"),
        ('{"image": "a.jpg", "caption": NaN}', [], "missing value"),
        ('{"image": "a.jpg", "caption": "A cat \\ud83d"}', ["A cat"], "half a character"),
        ("image,caption,notes\na.jpg,A cat, sitting.\na.jpg,A dog,x", ["A dog"], "may have cut"),
        (
            "image,caption,draft\na.jpg,A cat,A cat\na.jpg,A dog,A cow",
            ["A dog"],
            "left out (--accept-drafts) (1)",
        ),
        ("image,caption,is_rejected\na.jpg,spam,True\na.jpg,A cat,False", ["A cat"], "flagged"),
    ],
)
def test_doubtful_cells_are_reported(read, content, captions, finding):
    findings = Findings()
    assert by_name(read(content, findings)) == {"a.jpg": captions}
    assert finding in findings.summary()[0]


def test_lists_by_split_with_two_views_of_a_patient(read):
    def study(name):
        return {"id": name, "report": "Clear.", "image_path": [f"{name}/0.png", f"{name}/1.png"]}

    entries = read(json.dumps({"train": [study("a")], "val": [study("b")], "test": []}))
    assert [(e.name, e.split, e.captions) for e in entries] == [
        (f"{name}/{view}.png", split, ["Clear."])
        for name, split in (("a", "train"), ("b", "valid"))
        for view in (0, 1)
    ]


def test_ids_without_a_header(read):
    assert by_name(read("ROCO_00002\t A scan, axial\nROCO_00003\t A film\n")) == {
        "ROCO_00002": ["A scan, axial"],
        "ROCO_00003": ["A film"],
    }


@pytest.mark.parametrize("form", SAVED)
def test_any_caption_file_is_a_corpus(tmp_path, form):
    content = SAVED[form]
    (path := tmp_path / "corpus").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    assert read_corpus(path, ReadOptions(), Findings()) == [
        "A dog, running",
        "Two dogs",
        "Ein Käfer",
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["text, images and more", "A dog runs.", "A cat."],
        ["A sign.", "A page.", "Text", "A dog."],
        ["[music] A band.", "{loudly} A drum."],
        ['"Stop" on a sign', 'A screen of 27"'],
        ["2 dogs, running", "3 cats, asleep"],
    ],
)
def test_sentences_are_not_taken_for_a_table(tmp_path, lines):
    (path := tmp_path / "corpus.txt").write_text("\n".join(lines))
    assert read_corpus(path, ReadOptions(), Findings()) == lines


def test_a_pipe_keeps_its_start():
    end, start = os.pipe()
    os.write(start, gzip.compress(b"caption\nA cat.\nA dog.\n"))
    os.close(start)
    assert read_corpus(Path(f"/dev/fd/{end}"), ReadOptions(), Findings()) == ["A cat.", "A dog."]
    os.close(end)


def test_karpathy_ids_paths_and_splits(read):
    images = [
        {"filename": "a.jpg", "filepath": "val2014", "imgid": 5, "cocoid": 9, "split": "restval"},
        {"filename": "b.jpg", "imgid": 0, "split": "val"},
    ]
    entries = read(json.dumps({"images": [image | {"sentences": []} for image in images]}))
    assert [(e.name, e.id, e.split) for e in entries] == [
        ("val2014/a.jpg", 9, "train"),
        ("b.jpg", 0, "valid"),
    ]


def test_split_lists_beside_a_token_file(read, tmp_path):
    (tmp_path / "Flickr_8k.trainImages.txt").write_text("a.jpg\n")
    (tmp_path / "Flickr_8k.devImages.txt").write_text("b.jpg\n")
    findings = Findings()
    entries = read("a.jpg#0\tx\nb.jpg#0\ty\nc.jpg.1#0\tz", findings)
    assert [entry.split for entry in entries] == ["train", "valid"]
    assert "c.jpg.1" in findings.summary()[0]


def test_sidecars_and_image_folders(tmp_path):
    for name in ("a.jpg", "b.JPG", "c.png"):
        Image.new("RGB", (2, 2)).save(tmp_path / name)
    (tmp_path / "a.txt").write_text("one\n\ntwo\n")
    (tmp_path / "c.txt").write_text("")
    found = by_name(read_captions(tmp_path, ReadOptions(), Findings()))
    assert found == {"a.jpg": ["one", "two"], "b.JPG": [], "c.png": []}
    (tmp_path / "metadata.csv").write_text("file_name,text\nb.JPG,three")
    assert by_name(read_captions(tmp_path, ReadOptions(), Findings())) == {"b.JPG": ["three"]}


def test_a_gzipped_corpus(tmp_path):
    (path := tmp_path / "corpus").write_bytes(gzip.compress("a\u2028b\r\n\r\n c \n".encode()))
    assert read_corpus(path, ReadOptions(), Findings()) == ["a b", "c"]


def test_formulas_stay_text_and_read_back(read):
    captions = ["=1+1", "@home", "-5 degrees", "'=quoted", "'tis"]
    table = format_table([("image", "caption"), *(("a.jpg", text) for text in captions)])
    assert ",=" not in table and ",@" not in table and ",-" not in table
    assert read(table)[0].captions == captions


@pytest.mark.parametrize(
    ("name", "first", "count"),
    [
        ("formats/coco-captions.json", "000000397133.jpg", 5),
        ("formats/flickr30k-results.csv", "10082347.jpg", 5),
        ("formats/flickr8k-chinese.txt", "667626_18933d713e.jpg", 5),
        ("formats/kaggle-captions.txt", "1000268201_693b08cb0e.jpg", 5),
        ("formats/metadata.jsonl", "下載 (1).jpg", 1),
        ("flickr8k/Flickr8k.token.txt", "1000268201_693b08cb0e.jpg", 5),
        ("ucm/dataset_ucm.json", "1.jpg", 5),
    ],
)
def test_files_as_found_in_public(name, first, count):
    entry = read_captions(real(name), ReadOptions(), Findings())[0]
    assert (entry.name, len(entry.captions)) == (first, count)
