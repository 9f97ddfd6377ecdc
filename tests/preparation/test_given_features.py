import base64
import json

import h5py
import numpy as np
import pytest

from fairseq_fsic import Captioner
from fairseq_fsic.data.alignment import measure_alignment
from fairseq_fsic.data.dataset import PreparedData
from tests.commands import TINY, fsic, generate, inputs, refused

GENERATOR = np.random.default_rng(0)
REGIONS = {i: GENERATOR.random((i % 3 + 2, 4), np.float32) for i in range(8)}


@pytest.fixture
def karpathy(tmp_path):
    images = [
        {"filename": f"x{i}.jpg", "imgid": i, "sentences": [{"raw": f"a thing {i}"}]}
        | {"split": "train" if i < 6 else "test"}
        for i in REGIONS
    ]
    (path := tmp_path / "karpathy.json").write_text(json.dumps({"images": images}))
    return path


def write_matrix(path, rows):
    np.save(path, np.stack(list(rows.values())))
    path.with_suffix(".ids.txt").write_text("\n".join(rows))
    return path


def write_store(path, kind, regions):
    if kind in ("npy", "feat", "z"):
        path.mkdir()
        for i, values in regions.items():
            np.save(path / str(i), values) if kind == "npy" else np.savez(
                path / str(i), **{kind: values[None]}
            )
    elif kind == "tsv":
        path.mkdir()
        for i, values in regions.items():
            with (path / f"part.tsv.{i % 2}").open("a") as file:
                print(
                    i,
                    9,
                    9,
                    len(values),
                    "AAAA",
                    base64.b64encode(values).decode(),
                    sep="\t",
                    file=file,
                )
    else:
        with h5py.File(path, "w") as file:
            for i, values in regions.items():
                file[kind.format(i)] = values
                file[f"{i}_boxes"] = np.zeros((len(values), 4))
    return path


@pytest.mark.parametrize("kind", ["npy", "feat", "z", "tsv", "{}", "{}_features"])
def test_researchers_stores_with_a_varying_number_of_regions(karpathy, tmp_path, kind):
    store = write_store(tmp_path / "store", kind, REGIONS)
    fsic("prepare", "--pairs", karpathy, "--features", store, "--out", tmp_path / "data")
    batch = PreparedData(tmp_path / "data").store.batch(range(8))
    for i, values in REGIONS.items():
        assert np.array_equal(batch["features"][i][batch["mask"][i]], values.astype(np.float16))


def test_such_a_model_trains_but_refuses_raw_images(karpathy, scenes, tmp_path):
    store, data, run = (
        write_store(tmp_path / "store", "tsv", REGIONS),
        tmp_path / "data",
        tmp_path / "run",
    )
    fsic(
        "prepare", "--pairs", karpathy, "--features", store, "--paired-fraction", 0.7, "--out", data
    )
    fsic("train", data, "--recipe", "fast", "--save-dir", run, *TINY, "--arch", "fsic_att2in2")
    assert fsic("evaluate", run, data, "--json").json["images"] == 2
    assert "encoder is unknown" in refused("caption", run, scenes / "images" / "test-0.png")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({3: None}, "no features for 1 of the images, such as 'x3.jpg'"),
        ({3: np.full((2, 4), np.nan)}, "x3.jpg: features with NaN"),
        ({3: np.full((2, 4), 1e6)}, "beyond float16"),
        ({3: np.zeros((2, 5))}, "shape (2, 5), among width 4"),
        ({3: np.array([{}])}, "features of 3 are broken"),
    ],
)
def test_bad_features_are_refused_and_nothing_is_written(karpathy, tmp_path, change, message):
    regions = {i: values for i, values in (REGIONS | change).items() if values is not None}
    store = write_store(tmp_path / "store", "npy", regions)
    assert message in refused(
        "prepare", "--pairs", karpathy, "--features", store, "--out", tmp_path / "data"
    )
    assert set(tmp_path.iterdir()) == {karpathy, store}


def test_a_broken_tsv_row_is_named(karpathy, tmp_path):
    table = write_store(tmp_path / "store", "tsv", REGIONS) / "part.tsv.1"
    table.write_bytes(table.read_bytes()[:-9])
    given = ["--pairs", karpathy, "--features", table.parent, "--out", tmp_path / "data"]
    assert "features of 7 are broken" in refused("prepare", *given)


def test_a_broken_duplicate_of_a_sound_row_is_left_out(karpathy, tmp_path):
    table = write_store(tmp_path / "store", "tsv", REGIONS) / "part.tsv.1"
    table.write_bytes(table.read_bytes() + table.read_bytes().split(b"\n")[0][:-9])
    printed = fsic(
        "prepare", "--pairs", karpathy, "--features", table.parent, "--out", tmp_path / "data"
    )
    assert "part.tsv.1, line 5: a broken duplicate" in printed.err
    assert np.array_equal(PreparedData(tmp_path / "data").store.read(1), REGIONS[1].astype("f2"))


def stored(data):
    prepared = PreparedData(data)
    parts = prepared.parts.values()
    return {e.name: prepared.store.read(row)[0] for p in parts for e, row in zip(*p, strict=True)}


def test_naming_the_wrong_encoder_is_refused_even_at_equal_width(data, scenes, tmp_path):
    given = ["prepare", *inputs(scenes), "--encoder", "pixels", "--features"]
    right = write_matrix(tmp_path / "right.npy", stored(data))
    wrong = write_matrix(tmp_path / "wrong.npy", {k: -v for k, v in stored(data).items()})
    assert fsic(*given, right, "--out", tmp_path / "a", "--json").json["encoder"] == "pixels"
    assert "not features of pixels" in refused(*given, wrong, "--out", tmp_path / "b")


@pytest.mark.parametrize("understood", [True, False])
def test_alignment_chooses_the_recipe(data, scenes, tmp_path, understood):
    images, texts = stored(data), {}
    for line in (scenes / "unpaired-captions.txt").read_text().splitlines():
        texts[line] = GENERATOR.random(len(images["test-0.png"]))
    for entry in PreparedData(data).parts["train"].entries:
        for caption in entry.captions:
            texts[caption] = (
                images[entry.name] if understood else GENERATOR.random(len(texts[line]))
            )
    given = [
        "--features",
        write_matrix(tmp_path / "images.npy", images),
        "--out",
        tmp_path / "data",
    ]
    given += ["--text-features", write_matrix(tmp_path / "texts.npy", texts)]
    printed = fsic("prepare", *inputs(scenes, "images"), *given).err
    assert ("--recipe fast" in printed) != understood
    prepared, run = PreparedData(tmp_path / "data"), tmp_path / "run"
    assert prepared.text_features(prepared.unpaired_caption_rows[-1:])[0] == pytest.approx(
        texts[line], abs=1e-3
    )

    flags = [*TINY, "--distill-after-updates", 2] if understood else ["--dry-run"]
    printed = fsic("train", tmp_path / "data", "--save-dir", run, *flags).err
    assert f"The recipe is {'aligned' if understood else 'fast'}" in printed
    if understood:
        assert len(generate(tmp_path / "data", run / "checkpoint_best.pt")) == 9
        plain = generate(tmp_path / "data", run / "checkpoint_best.pt", "--no-rerank")
        found = Captioner.load(run, rerank=False).stored(prepared, prepared.split("test").rows)
        assert plain == [[best.text] for (best,) in found]
        dry = ["train", tmp_path / "data", "--save-dir", run, "--dry-run"]
        assert "--pseudo-features adapted " in fsic(*dry).out  # too few images to borrow
        dry = [*dry[:3], tmp_path / "new", "--dry-run", "--recipe", "aligned"]
        assert "--pseudo-features adapted,borrowed " in fsic(*dry).out
        assert "--pseudo-features adapted " in fsic(*dry, "--unpaired-image-batch-size", 0).out


def test_alignment_is_one_half_when_all_captions_look_alike():
    images, owners = GENERATOR.random((6, 5)), np.arange(12) // 2
    assert measure_alignment(images, images[owners], owners).score == 1
    assert measure_alignment(images, np.ones((12, 5)), owners).score == pytest.approx(0.5)


def test_a_corpus_is_cut_to_max_corpus_and_says_so(data, scenes, tmp_path):
    images, lines = stored(data), (scenes / "unpaired-captions.txt").read_text().splitlines()
    texts = {line: GENERATOR.random(len(images["test-0.png"])) for line in lines}
    for entry in PreparedData(data).parts["train"].entries:
        texts |= dict.fromkeys(entry.captions, images[entry.name])
    given = ["--features", data, "--text-features", write_matrix(tmp_path / "texts.npy", texts)]
    printed = fsic("prepare", *inputs(scenes), *given, "--max-corpus", 10, "--out", tmp_path / "d")
    whole = PreparedData(data)
    usable = set(map(whole.caption, whole.unpaired_caption_rows))
    assert f"Of {len(usable)} distinct unpaired captions, the 10" in printed.err
    prepared = PreparedData(tmp_path / "d")
    kept = {prepared.caption(row) for row in prepared.unpaired_caption_rows}
    assert len(kept) == 10 and kept <= set(lines)
