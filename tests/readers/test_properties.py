"""Random pairs survive every format, and no damage to a file gives a traceback."""

import contextlib
import csv
import gzip
import io
import json
import random

import openpyxl
import pyarrow.parquet
import pytest

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.corpus import read_corpus
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.results import read_results
from fairseq_fsic.readers.rows import ReadOptions

WORDS = [
    "a",
    "dog,",
    '"stop"',
    '27"',
    "it's",
    "Käfer",
    "猫",
    "x;y",
    "a|b",
    "<b>",
    "1.5",
    "#2",
    "\\",
    "😀",
]


def random_rows(lots):
    names = [
        f"{lots.choice(['', 'a/', '猫 ', 'x.'])}{i}.{lots.choice(['jpg', 'PNG'])}" for i in range(4)
    ]
    return [
        (name, " ".join(["A", *lots.choices(WORDS, k=lots.randint(1, 6))]))
        for name in names
        for _ in range(lots.randint(1, 3))
    ]


def grouped(rows):
    return {name: [text for other, text in rows if other == name] for name, _ in rows}


def header(lots):
    spell = lots.choice([str.lower, str.upper, str.title])
    return spell(lots.choice(["image", "file_name", "Image Path"])), spell(
        lots.choice(["caption", "text"])
    )


def encoded(text, lots):
    content = text.encode(lots.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return lots.choice([bytes, gzip.compress])(content)


def above(lots):
    return lots.choice([[], [header(lots)], [["My photos"], [], header(lots)]])


def table(rows, lots):
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=lots.choice(",;\t|"),
        lineterminator=lots.choice(["\n", "\r\n", "\r"]),
        quoting=lots.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows([*above(lots), *rows, []])
    return encoded(text.getvalue(), lots)


def list_cells(rows, lots):
    spell = lots.choice([repr, json.dumps])
    return table([(name, spell(texts)) for name, texts in grouped(rows).items()], lots)


def records(rows, lots):
    keys = header(lots)
    return [dict(zip(keys, row, strict=True)) for row in rows]


def json_document(rows, lots):
    listed, mapped = records(rows, lots), grouped(rows)
    coco = {
        "images": [{"id": name, "file_name": name} for name in mapped],
        "annotations": [{"image_id": name, "caption": text} for name, text in rows],
    }
    value = lots.choice([listed, mapped, coco, {"data": listed}, {"train": listed}])
    return encoded(json.dumps(value, ensure_ascii=lots.random() < 0.5), lots)


def json_lines(rows, lots):
    return encoded("\n".join(map(json.dumps, records(rows, lots))), lots)


def token_file(rows, lots):
    return encoded("".join(f"{name}#{i}\t{text}\n" for i, (name, text) in enumerate(rows)), lots)


def workbook(rows, lots):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [*above(lots), *rows]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def parquet(rows, lots):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records(rows, lots)), file)
    return file.getvalue()


WRITERS = [table, list_cells, json_document, json_lines, token_file, workbook, parquet]


@pytest.mark.parametrize("write", WRITERS)
def test_pairs_come_back_unchanged(write, tmp_path):
    for seed in range(60):
        lots, findings = random.Random(seed), Findings()
        rows = random_rows(lots)
        (path := tmp_path / "pairs").write_bytes(write(rows, lots))
        entries = read_captions(path, ReadOptions(), findings)
        assert {entry.name: entry.captions for entry in entries} == grouped(rows), seed
        assert read_corpus(path, ReadOptions(), findings) == [text for _, text in rows], seed
        assert not findings.items, seed


@pytest.mark.parametrize("write", [table, json_document, json_lines, workbook, parquet])
def test_paragraphs_come_back_unchanged(write, tmp_path):
    for seed in range(60):
        lots, findings = random.Random(seed), Findings()
        rows = [(name, f"{text}\n\nThen, {text}") for name, text in random_rows(lots)]
        saved = [(name, text.replace("\n", "\r\n")) for name, text in rows]
        (path := tmp_path / "pairs").write_bytes(write(saved, lots))
        entries = read_captions(path, ReadOptions(), findings)
        assert {entry.name: entry.captions for entry in entries} == grouped(rows), seed
        assert not findings.items, seed


@pytest.mark.parametrize("write", WRITERS)
def test_a_damaged_file_is_read_or_refused(write, tmp_path):
    junk = [b"", b'"', b"\n", b",", b"\t", b"[", b"{}", b"null", b"\0", b"\xff", b"7", b"[]"]
    path, outcomes = tmp_path / "pairs", set()
    for seed in range(150):
        lots = random.Random(seed)
        content = write(random_rows(lots), lots)
        path.write_bytes(content)
        references = read_captions(path, ReadOptions(), Findings())
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" and seed % 5 else content
        for _ in range(lots.randint(1, 3)):
            at = lots.randrange(len(content) + 1)
            content = content[:at] + lots.choice(junk) + content[at + lots.choice([0, 1, 9, 999]) :]
        path.write_bytes(content)
        for read, *arguments in (
            (read_captions, ReadOptions(), Findings()),
            (read_corpus, ReadOptions(), Findings()),
            (read_results, references),
        ):
            try:
                read(path, *arguments)
            except InputError as error:
                outcomes.add(str(path) in str(error))
    assert outcomes == {True}


def test_json_of_any_shape_is_read_or_refused(tmp_path):
    keys = "image images caption annotations image_id id train data a.jpg sentences filename split"

    def value(lots, depth):
        kind, count = lots.randrange(4 if depth else 2), lots.randrange(4)
        if kind < 2:
            return lots.choice([None, 7, 1.5, True, "", "a.jpg", "A cat"])
        parts = [value(lots, depth - 1) for _ in range(count)]
        return (
            parts if kind == 2 else dict(zip(lots.sample(keys.split(), count), parts, strict=True))
        )

    read = 0
    for seed in range(3000):
        lots = random.Random(seed)
        document = {key: value(lots, 3) for key in lots.sample(keys.split(), 2)}
        (path := tmp_path / "pairs.json").write_text(json.dumps(document))
        with contextlib.suppress(InputError):
            read += bool(read_captions(path, ReadOptions(), Findings()))
        with contextlib.suppress(InputError):
            read_corpus(path, ReadOptions(), Findings())
    assert 0 < read < 3000
