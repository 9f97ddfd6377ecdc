"""The Python interface, and `fsic learn`."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import pandas as pd
import pytest
from PIL import Image

import fairseq_fsic as api
from fairseq_fsic.data.dataset import PreparedData
from tests.commands import ROOT, fsic
from tests.project.folders import rewrite, rows_of

QUICK = {"recipe": "fast", "scale": 0.02, "flags": {"width": 16}, "encoder": "pixels"}


@pytest.fixture
def records(scenes):
    return [
        {"image": scenes / "images" / f"pairs-{i}.png", "caption": f"Drawing {i}."}
        for i in range(3)
    ]


def as_data_set(records):
    rows = [record | {"image": str(record["image"])} for record in records]
    return datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())


FORMS = {
    "paths": lambda records: records,
    "PIL images": lambda records: [r | {"image": Image.open(r["image"]).copy()} for r in records],
    "bytes": lambda records: (r | {"image": r["image"].read_bytes()} for r in records),
    "tuples": lambda records: [(str(r["image"]), [r["caption"]]) for r in records],
    "map": lambda records: {r["image"]: r["caption"] for r in records},
    "pandas": lambda records: pd.DataFrame(records).rename(columns={"caption": "Text"}),
    "datasets": as_data_set,
    "splits": lambda records: datasets.DatasetDict(train=as_data_set(records)),
}


@pytest.mark.parametrize("form", FORMS)
def test_pairs_in_memory(records, scenes, tmp_path, form):
    files = [scenes / "images" / f"unpaired-{i}.png" for i in range(3)]
    unpaired = [files[0], Image.open(files[1]), files[2].read_bytes()]
    found = api.prepare(
        FORMS[form](records),
        unpaired_images=unpaired,
        unpaired_captions=["One", "Two"],
        encoder="pixels",
        out=tmp_path / "data",
    )
    assert (found.counts["unpaired_images"], found.counts["unpaired_captions"], found.findings) == (
        3,
        2,
        {},
    )
    for entry, record in zip(PreparedData(found).parts["train"].entries, records, strict=True):
        assert entry.captions == [record["caption"]]
        assert Image.open(entry.path).tobytes() == Image.open(record["image"]).tobytes()


def test_learn_caption_and_export(scenes, tmp_path):
    seen, pairs = [], pd.read_csv(scenes / "pairs.csv")
    captioner = api.learn(pairs, unpaired_images=scenes / "images", progress=seen.append, **QUICK)
    assert seen[0].job == "Reading images" and api.Progress("Training", 8, 8, "update") in seen
    image = scenes / "images" / "test-0.png"
    assert (
        len(set(captioner.caption([image, str(image), Image.open(image), image.read_bytes()]))) == 1
    )
    captioner.export(tmp_path / "model")
    assert api.Captioner.load(tmp_path / "model").model.memory is None


def test_results_are_typed_and_are_the_commands(data, run, tmp_path):
    found = api.evaluate(run, data)
    printed = fsic("evaluate", run, data, "--json", "--out", tmp_path / "results.json").json
    assert found.scores | {"baselines": found.baselines} == printed
    assert found.score.mean == pytest.approx(printed["CIDEr"]) and len(found.captions) == 9
    trained = api.train(data, shutil.copytree(run, tmp_path / "run"))
    assert (trained.recipe, trained.images, Path(trained)) == ("fast", 9, tmp_path / "run")
    with pytest.raises(api.InputError, match="--scale is -1"):
        api.train(data, tmp_path / "other", scale=-1)


def test_captioners_of_one_base_model_in_several_threads(data, scenes, tiny_model, tmp_path):
    images, captioners = [scenes / "images" / f"test-{i}.png" for i in range(6)], []
    for seed in (1, 2):
        flags = {
            "pretrained_model": tiny_model(),
            "seed": seed,
            "lr": 0.1,
            "decode_beam": 2,
            "decode_max_len": 8,
        }
        captioners.append(
            api.Captioner.load(
                api.train(data, tmp_path / str(seed), recipe="pretrained", scale=0.3, flags=flags)
            )
        )
    alone = [[captioner.candidates(image) for image in images] for captioner in captioners]
    assert alone[0] != alone[1]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda one: [one.candidates(image) for image in images], captioners * 2)
    assert list(together) == alone * 2


def test_learn_takes_sidecars_and_a_renamed_catalogue(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    paragraph = "It has a shape. " * 30 + "\n\nThat is all."
    for i in range(6):
        shutil.copy(scenes / "images" / f"pairs-{i}.png", f"photos/{i}.png")
    for i in range(3):
        Path(f"photos/{i}.txt").write_text(f"Drawing {i}. {paragraph}")
    command, table = (
        "learn photos --out project --encoder pixels --recipe lookup".split(),
        Path("project/captions.csv"),
    )
    assert "project/captions.csv" in fsic(*command).out
    rows = rows_of(table)[3:]
    assert [row["image"] for row in rows] == ["3.png", "4.png", "5.png"]
    assert all(
        re.fullmatch(r"Drawing \d\. (It has a shape\. ?){30}\n\nThat is all\.", r["caption"])
        for r in rows
    )
    date = table.stat().st_mtime_ns
    assert "same captions and flags" in fsic(*command).err and table.stat().st_mtime_ns == date

    rewrite(table, lambda row: {"caption": "Mine"} if row["image"] == "3.png" else None)
    table.rename("mine.csv")
    fsic(*command, "--pairs", "photos", "--pairs", "mine.csv")
    assert PreparedData("project/data-2").counts["paired_captions"] == 4
    assert [row["written_by"] == "person" for row in rows_of(table)] == [True] * 4 + [False] * 2


def test_the_docs_list_every_public_name():
    page = (ROOT / "docs" / "reference" / "python.md").read_text()
    assert [name for name in api.__all__ if not getattr(api, name) or f"`{name}" not in page] == []
