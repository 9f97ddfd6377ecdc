"""Any family learns through `fsic train`, and says the same with peft, and merged."""

import re
from pathlib import Path

import pytest
from PIL import Image

from fairseq_fsic import Captioner
from fairseq_fsic.readers.tables import format_table
from tests.commands import fsic
from tests.vlm.models import FAMILIES

CAPTIONS = {
    "red": "a red circle",
    "green": "the green square",
    "blue": "blue\non black",
    "yellow": "Yellow!",
}
FLAGS = (
    "--recipe pretrained --cpu --pretrained-precision float32 --scale 7 --lr 0.01 --batch-size 4"
)


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    """Photographs that are not square, and are stored on their side."""
    folder, exif = tmp_path_factory.mktemp("four"), Image.Exif()
    exif[0x0112] = 6
    for colour in CAPTIONS:
        image = Image.new("RGB", (90, 50), colour)
        image.paste("white", (0, 0, 25, 20))
        image.save(folder / f"{colour}.jpg", exif=exif)
    (folder / "pairs.csv").write_text(
        format_table((f"{c}.jpg", text) for c, text in CAPTIONS.items())
    )
    fsic(
        "prepare", "--pairs", folder / "pairs.csv", "--encoder", "pixels", "--out", folder / "data"
    )
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns_four_pairs_by_heart_and_peft_agrees(
    four, tiny_model, tmp_path, monkeypatch, family
):
    monkeypatch.chdir(tmp_path)
    model = tiny_model(family, width=32)
    fsic("train", four / "data", "--save-dir", "run", "--pretrained-model", model, *FLAGS.split())
    fsic("export", "run", "--out", "THIS_FOLDER")
    photos = [four / f"{colour}.jpg" for colour in CAPTIONS]
    for rerank in (True, False):
        ours = Captioner.load("THIS_FOLDER", precision="float32", rerank=rerank).caption(photos)
        assert ours == list(CAPTIONS.values())
    fsic("export", "run", "--out", "merged", "--merged")
    for folder in ("THIS_FOLDER", "merged"):
        card = re.search(r"```python(.*)```", Path(folder, "README.md").read_text(), re.S)[1]
        loading, captioning = (
            card.replace("THIS_FOLDER", folder).replace("BASE_FOLDER", model).split("\nimage = ")
        )
        theirs = []
        exec(loading, names := {"print": theirs.append})
        for photo in photos:
            exec("image = " + captioning.replace("photo.jpg", str(photo)), names)
        assert theirs == ours
