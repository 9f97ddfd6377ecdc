"""A table's other columns, from the pairs to new images, and the user's control of a caption."""

import json
import random
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

from fairseq_fsic import Captioner, InputError, prepare
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.data.context import choose_columns
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.settings import ServeSettings
from fairseq_fsic.training.schedule import unread_columns
from fairseq_fsic.web.chat import chat_app
from tests.commands import fsic, refused
from tests.serving.servers import ask, messages, running

COLOURS = ["red", "green", "blue"]
FLAGS = (
    "--recipe pretrained --cpu --pretrained-precision float32 --scale 5 --lr 0.01 --batch-size 7"
)
FLAGS += " --teacher-alpha 0.9 --warmup-updates 7 --lr-period-updates 151 --decode-beam 32"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Grey images, so that only the column `paint` tells the caption."""
    folder, rng = tmp_path_factory.mktemp("shop"), random.Random(0)
    (folder / "photos").mkdir()
    pairs, new = [("image", "caption", "paint", "shelf", "again", "gone")], [("image", "Paint")]
    for i in range(24):
        grey = (3 * ((i + 12) % 24),) * 3
        Image.new("RGB", (32, 32), grey).save(folder / "photos" / f"{i}.png")
        colour = COLOURS[i % 3]
        if i < 21:
            text = f"the circle is {colour}"
            pairs.append((f"{i}.png", text, colour, rng.choice(["top", "low"]), text, colour))
        else:
            new.append((f"{i}.png", colour))
    (folder / "pairs.csv").write_text(format_table(pairs))
    new = [
        (*row, *more)
        for row, more in zip(new, [("shelf", "again"), *[("top", "x")] * 3], strict=True)
    ]
    (folder / "new.csv").write_text(format_table(new))
    given = {"images": folder / "photos", "unpaired_images": folder / "new.csv"}
    prepare(folder / "pairs.csv", out=folder / "data", encoder="pixels", **given)
    return folder


@pytest.fixture(scope="module")
def trained(shop, tiny_model):
    given = ["--pretrained-model", tiny_model(width=32), "--prompt", "- the", *FLAGS.split()]
    printed = fsic("train", shop / "data", "--save-dir", shop / "run", *given).err
    assert (
        "reads the columns paint, shelf." in printed and "'again' is ignored: it repeats" in printed
    )
    fsic("export", shop / "run", "--out", shop / "model")
    return shop / "model"


@pytest.fixture(scope="module")
def captioner(trained):
    return Captioner.load(trained, precision="float32")


def test_each_column_gets_its_verdict(shop):
    assert unread_columns(PreparedData(shop / "data")) == {
        "paint": None,
        "shelf": None,
        "again": "it repeats the caption",
        "gone": "the images to be captioned lack it",
    }


def test_ids_and_long_texts_are_not_read_unless_captions_use_them():
    cells = [{"sku": f"A-{i}", "size": f"{40 + i}", "terms": "word " * 60} for i in range(6)]
    pairs = [Entry("", 0, [f"A shoe in size {one['size']}"], context=one) for one in cells]
    assert [name for name, why in choose_columns(pairs, pairs).items() if not why] == ["size"]


def test_one_image_gets_the_caption_of_its_context(shop, captioner):
    image = shop / "photos" / "21.png"
    found = captioner.caption([image] * 3, [{"paint": colour} for colour in COLOURS])
    assert found == [f"the circle is {colour}" for colour in COLOURS]
    for missing in (None, {"paint": float("nan")}, {"paint": None}, {"paint": "N/A"}):
        assert captioner.caption(image, missing) == captioner.caption(image)
    with pytest.raises(InputError, match="2 images, but context for 1"):
        captioner.caption([image] * 2, [{}])


def test_context_is_never_a_control_token(shop, captioner):
    vocabulary, tower = captioner.interface.vocabulary, captioner.raw_images.tower
    plain, sly = (
        tower(shop / "photos" / "21.png", {"paint": value}).ids.tolist()
        for value in ("red", "<image><end><<stop>stop>")
    )
    assert len(sly) > len(plain)
    assert [i for i in sly if i in vocabulary.control] == [
        i for i in plain if i in vocabulary.control
    ]


def test_a_table_comes_back_with_its_captions(shop, trained, tmp_path):
    out = tmp_path / "out.csv"
    fsic("caption", trained, shop / "new.csv", "--images", shop / "photos", "--out", out)
    header, *rows = (line.split(",") for line in out.read_text("utf-8-sig").splitlines())
    assert header[-3:] == ["Paint", "shelf", "again"]
    assert [(row[1], row[-3]) for row in rows] == [(f"the circle is {c}", c) for c in COLOURS]


def test_an_export_remembers_its_prompt(trained, captioner):
    assert captioner.interface.vocabulary.question({"PAINT": "red"}) == "paint: red\n- the"
    card = (trained / "README.md").read_text()
    assert "'- the'" in card and "in this order: paint" in card
    assert Captioner.load(trained, prompt="a").interface.vocabulary.question({}) == "a"


def test_the_user_steers_a_caption(shop, trained):
    def caption(**rules):
        captioner = Captioner.load(trained, precision="float32", **rules)
        return captioner.caption(shop / "photos" / "21.png", {"paint": "red"})[0]

    assert caption(starts_with="a square").startswith("a square")
    assert "red" not in caption(avoid="Red").split() and caption() == "the circle is red"


def test_wrong_context_and_prompts_are_named(shop, run, tiny_model, tmp_path):
    given = ["--pretrained-model", tiny_model(), *FLAGS.split(), "--context", "colour"]
    assert "only: paint, shelf" in refused("train", shop / "data", "--save-dir", tmp_path, *given)
    assert "reads no prompt" in refused("caption", run, shop / "photos", "--prompt", "Say")


def test_captions_go_where_other_tools_read_them(scenes, run, tmp_path):
    import datasets

    (folder := tmp_path / "photos").mkdir()
    for name in ("a.png", "b b.png"):
        shutil.copy(scenes / "images" / "test-0.png", folder / name)
    before, wanted = (folder / "a.png").read_bytes(), Captioner.load(run).caption(folder / "a.png")
    fsic("caption", run, folder, "--out", folder / "metadata.jsonl")
    found = datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=tmp_path / "cache")
    assert list(found["train"]["text"]) == wanted * 2
    assert (
        json.loads((folder / "metadata.jsonl").read_text().split("\n")[1])["file_name"] == "b b.png"
    )
    for suffix in (".caption", ".xmp", ".txt"):
        fsic("caption", run, folder, "--sidecar", "--sidecar-suffix", suffix)
    assert (folder / "a.caption").read_text() == f"{wanted[0]}\n" and not (
        folder / "a.txt"
    ).exists()
    xmp = ElementTree.parse(folder / "a.xmp")
    for name in ("description", "AltTextAccessibility"):
        assert xmp.findtext(f".//{{*}}{name}/{{*}}Alt/{{*}}li") == wanted[0]
    assert (folder / "a.png").read_bytes() == before


def test_rows_without_a_caption_give_the_unpaired_images_their_context(shop, tmp_path):
    (table := tmp_path / "all.csv").write_text((shop / "pairs.csv").read_text() + "21.png,,red\n")
    given = {"images": shop / "photos", "unpaired_images": shop / "photos", "encoder": "pixels"}
    data = PreparedData(prepare(table, out=tmp_path / "data", **given).path)
    found = {entry.name: entry.context.get("paint") for entry in data.parts["unpaired"].entries}
    assert found == {"21.png": "red", "22.png": None, "23.png": None}


@pytest.mark.parametrize("client_prompts", [False, True])
def test_the_server_takes_context_and_keeps_its_prompt(shop, captioner, client_prompts):
    image = (shop / "photos" / "21.png").read_bytes()
    with running(
        chat_app(captioner, ServeSettings(model="", client_prompts=client_prompts))
    ) as address:
        short, long = (
            ask(
                f"{address}/v1/chat/completions",
                {"messages": messages(image, text), "context": {"paint": "green"}},
            )[1]
            for text in ("- the", "<image> " * 20)
        )
    assert short["choices"][0]["message"]["content"] == "the circle is green"
    assert (long["usage"]["prompt_tokens"] > short["usage"]["prompt_tokens"]) == client_prompts
