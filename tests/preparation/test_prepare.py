import json
import shutil

import numpy as np
import pytest
from PIL import Image

import fairseq_fsic as package
from fairseq_fsic.data import feature_sources
from fairseq_fsic.data.collect import draw_paired
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.encoders.encoder import Encoder
from tests.commands import fsic, inputs, refused


@pytest.fixture
def own(scenes, tmp_path):
    """A copy of the scenes that a test may damage."""
    return shutil.copytree(scenes, tmp_path / "scenes")


@pytest.fixture
def encoded(monkeypatch):
    """The pictures that went through the encoder."""
    seen, pixels = [], Encoder._pixels
    monkeypatch.setattr(Encoder, "_pixels", lambda self, one: seen.append(one) or pixels(self, one))
    return seen


def prepare(*arguments, **options):
    return fsic("prepare", "--encoder", "pixels", "--json", *arguments, **options)


def all_features(path):
    store = PreparedData(path).store
    return store.batch(range(len(store.offsets["images"]) - 1))["features"]


def test_the_paired_fraction_is_the_authors_draw(scenes, tmp_path):
    drawn = draw_paired(113_287, 0.01)
    assert (len(drawn), drawn[:5]) == (1133, [110680, 50494, 99346, 55125, 5306])
    given = ["--pairs", scenes / "pairs.csv", "--images", scenes / "images"]
    counts = prepare(*given, "--paired-fraction", 0.25, "--out", tmp_path).json
    kinds = ("paired_images", "paired_captions", "unpaired_images", "unpaired_captions")
    assert [counts[kind] for kind in kinds] == [3, 12, 9, 36]
    names = [entry.name for entry in PreparedData(tmp_path).parts["train"].entries]
    assert names == [f"pairs-{i}.png" for i in draw_paired(12, 0.25)]


def test_the_check_names_and_counts_everything_and_strict_refuses(own, tmp_path):
    images, out = own / "images", tmp_path / "data"
    (images / "pairs-0.png").write_bytes((images / "pairs-0.png").read_bytes()[:200])
    (images / "pairs-1.png").unlink()
    (images / "empty.jpg").touch()
    (images / "page.jpg").write_text("<html>")
    (images / "unpaired-0.png").rename(images / "really-a-png.jpg")
    shutil.copy(images / "unpaired-1.png", images / "twin.png")
    shutil.copy(images / "test-0.png", images / "pairs-2.png")
    (images / "__MACOSX").mkdir()
    for clutter in ("__MACOSX/x.png", "._pairs-3.png", ".DS_Store", "Thumbs.db"):
        (images / clutter).write_text("clutter")
    with (own / "unpaired-captions.txt").open("a") as corpus:
        corpus.write("very " * 100)
    given = [*inputs(own, "unpaired-images"), "--unpaired-images", images, "--out", out]

    assert "pairs-0.png" in prepare(*given, "--strict", status=2).err
    assert list(tmp_path.iterdir()) == [own]
    result = prepare(*given)
    assert (result.json["paired_images"], result.json["unpaired_images"]) == (9, 31)
    assert result.json["findings"].items() >= {
        ("unreadable images, left out", 3),
        ("captions without an image, left out", 1),
        ("duplicate images, kept", 1),
        ("train images that are also test images, left out", 1),
        ("unpaired images that are also test images, left out", 9),
    }
    for named in ("pairs-0.png", "pairs-1.png", "page.jpg", "twin.png", "also test captions"):
        assert named in result.err


def test_odd_ids_and_caption_counts_come_back_as_given(scenes, run, tmp_path):
    names = {"0007": "a/x.1.jpg", 7: "b/x.1.jpg", "7": "猫 1.png", "none": "none.png"}
    for i, name in enumerate(names.values()):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(scenes / "images" / f"test-{i}.png", tmp_path / name)
    counts = {"0007": 1, 7: 5, "7": 7}
    document = {
        "images": [{"id": key, "file_name": name} for key, name in names.items()],
        "annotations": [
            {"image_id": k, "caption": f"a {i}"} for k in counts for i in range(counts[k])
        ],
    }
    (coco := tmp_path / "coco.json").write_text(json.dumps(document))
    found = prepare("--pairs", coco, "--out", tmp_path / "pairs").json
    assert (found["paired_captions"], found["unpaired_images"]) == (13, 1)
    given = [*inputs(scenes, "test"), "--test", coco, "--out", tmp_path / "data"]
    assert prepare(*given).json["test_images"] == 3
    results = tmp_path / "results.json"
    scores = fsic("evaluate", run, tmp_path / "data", "--out", results, "--json").json
    assert [result["image_id"] for result in json.loads(results.read_text())] == ["0007", 7, "7"]
    assert (
        fsic("score", "--references", coco, "--results", results, "--json").json.items()
        <= scores.items()
    )


def test_the_same_inputs_again_are_fine_and_others_are_refused(data, scenes, tmp_path, encoded):
    assert prepare(*inputs(scenes), "--out", data).json["paired_images"] == 12
    assert (
        "different inputs (images or captions"
        in prepare(*inputs(scenes, "test"), "--out", data, status=2).err
    )
    assert "not a prepared data set" in prepare(*inputs(scenes), "--out", scenes, status=2).err
    assert not encoded


def test_shards_and_reruns_encode_each_image_once(data, scenes, tmp_path, encoded, monkeypatch):
    monkeypatch.setattr(feature_sources, "BLOCK", 8)
    out = tmp_path / "data"
    prepare(*inputs(scenes), "--out", out, "--shard", "2/3")
    assert len(encoded) == 20 and not out.exists()
    prepare(*inputs(scenes), "--out", out)
    assert len(encoded) == len(set(encoded)) == 60
    assert np.array_equal(all_features(out), all_features(data))
    assert list(tmp_path.iterdir()) == [out]


def test_suggestions_go_back_into_prepare_and_only_new_images_are_encoded(
    data, own, run, tmp_path, encoded
):
    table, out = tmp_path / "next.csv", tmp_path / "more"
    fsic("suggest", run, data, "--count", 5, "--out", table)
    table.write_text(table.read_text().replace(",\n", ",x\n"))
    assert "may hold your corrections" in refused(
        "suggest", run, data, "--count", 5, "--out", table
    )
    (own / "images" / "valid-0.png").rename(own / "images" / "renamed.png")  # known bytes
    (own / "valid.csv").write_text((own / "valid.csv").read_text().replace("valid-0", "renamed"))
    with (own / "images" / "unpaired-0.png").open("ab") as changed:
        changed.write(b"\0")
    given = ["prepare", *inputs(own), "--pairs", table, "--features", data, "--json", "--out"]
    found = fsic(*given, out).json
    assert (found["paired_images"], found["unpaired_images"], found["encoder"]) == (
        17,
        25,
        "pixels",
    )
    assert encoded == [str(own / "images" / "unpaired-0.png")]
    store = PreparedData(out).store
    assert np.array_equal(store.read(17), PreparedData(data).store.read(12))
    assert "not from pixels, cropped" in refused(
        *given, tmp_path / "x", "--encoder", "pixels", "--crop"
    )


def test_a_missing_images_folder_is_explained(scenes, tmp_path):
    message = refused("prepare", "--pairs", scenes / "pairs.csv", "--out", tmp_path / "data")
    assert "pairs.csv: no captioned image" in message and "--images" in message
    assert not list(tmp_path.iterdir())


def corpus_after_preparing(folder, images, corpus):
    """`images` has the split and the captions of each."""
    rows = [{"image": f"{i}.png", "split": s, "caption": own} for i, (s, own) in enumerate(images)]
    for i in range(len(rows)):
        Image.effect_noise((8, 8), 80).save(folder / f"{i}.png")
    package.prepare(pairs=rows, images=folder, unpaired_captions=corpus, **quick(folder))
    data = PreparedData(folder / "data")
    return list(map(data.caption, data.unpaired_caption_rows))


def quick(folder):
    return {"encoder": "pixels", "out": folder / "data"}


def test_even_one_test_caption_leaves_a_plain_corpus(tmp_path):
    images = [("train" if i < 4 else "test", [f"a thing of kind {i}"]) for i in range(30)]
    images += [("valid", ["a rare bird"]), ("test", ["two dogs"]), ("test", ["two dogs"])]
    corpus = ["A thing of kind 7.", "a new one", "a rare bird", "two dogs", "a thing of kind 7"]
    assert corpus_after_preparing(tmp_path, images, corpus) == ["a new one"]


def test_stock_sentences_stay_in_the_corpus(tmp_path):
    images = [(split, ["some fields"]) for split in ("train", "test") * 3]
    images.append(("test", ["a red barn"]))
    corpus = ["some fields", "a red barn"]
    assert corpus_after_preparing(tmp_path, images, corpus) == ["some fields"]


def test_generators_are_inputs_too(scenes, tmp_path):
    files = sorted(scenes.glob("images/pairs-*"))
    found = package.prepare(
        pairs=((file, f"a picture {i}") for i, file in enumerate(files[:4])),
        unpaired_images=iter(files[4:]),
        **quick(tmp_path),
    )
    assert (found.counts["paired_images"], found.counts["unpaired_images"]) == (4, 8)


def test_a_grid_keeps_regions(scenes, tmp_path):
    prepare(*inputs(scenes), "--grid", 2, "--out", tmp_path)
    assert len(PreparedData(tmp_path).store.read(0)) == 4
