"""The files of ImageCaptioning.pytorch's prepro_labels.py, and of its prepro_feats.py."""

import json

import h5py
import numpy as np
import pytest

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.text.symbols import EOS, UNK
from tests.commands import fsic, refused

WORDS = {"1": "a", "2": "dog", "3": "cat", "4": "runs", "5": "UNK"}
IMAGES = [
    ("train", [[1, 2, 5], [1, 2, 4]]),
    ("test", [[1, 3, 4]]),
    ("restval", [[1, 3, 0], [1, 5, 5], [3, 4, 0]]),
    ("val", [[2, 4, 0]]),
]


@pytest.fixture
def prepare(write, tmp_path):
    listed = [
        {"split": split, "file_path": f"train2014/{i}.jpg", "id": 70 + i}
        for i, (split, _) in enumerate(IMAGES)
    ]
    write(**{"cocotalk.json": json.dumps({"ix_to_word": WORDS, "images": listed})})
    counts = np.array([len(rows) for _, rows in IMAGES])
    with h5py.File("cocotalk_label.h5", "w") as file:
        file["labels"] = np.array([row for _, rows in IMAGES for row in rows], "uint32")
        file["label_end_ix"] = counts.cumsum().astype("uint32")
        file["label_start_ix"] = (counts.cumsum() - counts + 1).astype("uint32")
    (tmp_path / "cocotalk_fc").mkdir()
    for image in listed:
        np.save(f"cocotalk_fc/{image['id']}.npy", np.full(6, image["id"], "float32"))
    return "prepare --features cocotalk_fc --out data --min-count 1 --vocabulary words".split()


@pytest.mark.parametrize(
    "files", ["cocotalk.json", "cocotalk_label.h5", "cocotalk_label.h5 --pairs cocotalk.json"]
)
def test_either_file_or_both_go_in(prepare, files):
    assert "cut short" in fsic(*prepare, "--pairs", *files.split()).err
    data = PreparedData("data")
    assert [(entry.id, entry.captions) for entry in data.parts["train"].entries] == [
        (70, ["a dog <unk>", "a dog runs"]),
        (72, ["a cat", "a <unk> <unk>", "cat runs"]),
    ]
    assert data.parts["test"].entries[0].captions == ["a cat runs"]
    assert data.store.read(data.parts["valid"].rows[0])[0, 0] == 73
    assert data.tokens(np.array([0]))[0, 2:].tolist() == [UNK, EOS]


def test_as_a_corpus_they_give_only_training_captions(prepare):
    fsic(*prepare, "--pairs", "cocotalk.json", "--unpaired-captions", "cocotalk.json")
    data = PreparedData("data")
    assert list(map(data.caption, data.unpaired_caption_rows)) == [
        text for entry in data.parts["train"].entries for text in entry.captions
    ]


def test_what_is_wrong_with_them_is_named(prepare, tmp_path):
    assert "--vocabulary words" in refused(*prepare[:-2], "--pairs", "cocotalk.json")
    with h5py.File("cocotalk_label.h5", "a") as file:
        file["label_end_ix"][-1] = 99
    assert "not written together" in refused(*prepare, "--pairs", "cocotalk.json")
    (tmp_path / "cocotalk_label.h5").unlink()
    assert "needs cocotalk_label.h5 beside it" in refused(*prepare, "--pairs", "cocotalk.json")
