import re
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.captioners.trained import untrained_captioner
from fairseq_fsic.common.errors import one_line
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.labels import read_labels
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.models.pretrained.data import PretrainedData
from fairseq_fsic.models.pretrained.spec import DEFAULT_MODEL, PretrainedSettings
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.models.pretrained.vocabulary import vocabulary_of
from fairseq_fsic.settings import Decoding
from fairseq_fsic.text.symbols import BOS, EOS
from fairseq_fsic.training.logs import read_history
from tests.commands import assert_same_weights, fsic, generate, inputs, refused

SHORT = "--cpu --pretrained-precision float32 --decode-beam 4 --decode-max-len 6 --log-interval 1"
STREAMS = "--ensemble-size 2 --lambda-images 0.1 --lambda-retrieved 0.1 --lambda-captions 0.1"


@pytest.fixture(scope="module")
def own_data(data, tmp_path_factory):
    return shutil.copytree(
        data, tmp_path_factory.mktemp("copy") / "data", ignore=shutil.ignore_patterns("tokens-2")
    )


def through_tower(data):
    """The cache holds the encoder's features too."""
    return sum("features" not in load_file(file) for file in data.glob("tokens-2/*/*.*"))


def train(data, run, model, flags, recipe="pretrained", **options):
    words = ["--recipe", recipe, "--pretrained-model", model, *flags.split()]
    return fsic("train", data, "--save-dir", run, *words, **options)


FLAGS = f"{SHORT} {STREAMS} --pseudo-beam 2 --max-unpaired-images 5 --lr 0.05 --scale 1.3"
FLAGS += " --lesson-images 0"


@pytest.fixture(scope="module")
def adapted(own_data, tiny_model, tmp_path_factory):
    run = tmp_path_factory.mktemp("pretrained") / "run"
    shutil.rmtree(own_data / "tokens-2", ignore_errors=True)  # other tests may have come first
    train(own_data, run, tiny_model(), f"{FLAGS} --max-update 6")
    assert through_tower(own_data) == 12 + 9 + 5
    return run


def test_all_streams_teach_it_and_it_resumes(own_data, tiny_model, adapted, tmp_path):
    terms = {f"loss_{term}" for term in ("pairs", "images", "retrieved", "captions")}
    assert terms <= read_history(adapted)["train_inner"][-1].keys()
    shown = read_history(adapted)["pseudo_captions"][-1]["images"]
    assert [sum(w for _, w in own) for own in shown.values()] == pytest.approx([1] * 4, abs=0.01)
    board = EventAccumulator(str(adapted / "tensorboard" / "pseudo_captions")).Reload()
    assert len(board.Tags()["images"]) == len(board.Tags()["tensors"]) == 4
    curves = EventAccumulator(str(adapted / "tensorboard" / "train_inner")).Reload()
    assert {"cr_entropy", "teacher_agreement"} <= {*curves.Tags()["scalars"]}
    for updates in (2, 6):
        train(own_data, tmp_path, tiny_model(), f"{FLAGS} --max-update {updates}")
    assert_same_weights(adapted, tmp_path)


def test_an_image_gets_the_same_caption_in_any_batch_and_from_its_file(scenes, own_data, adapted):
    captioner = Captioner.load(adapted, precision="float32")
    files = [scenes / "images" / f"valid-{i}.png" for i in range(9)]
    captions = captioner.caption(files)
    assert captions == [captioner.caption(file)[0] for file in files] and len(set(captions)) > 1
    flags = ["--gen-subset", "valid", "--batch-size", 4]
    found = generate(own_data, adapted / "checkpoint_best.pt", *flags)
    assert [best for best, *_ in found] == [one_line(text) for text in captions]


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_the_model_cards_code_gives_our_probabilities(
    own_data, scenes, tiny_model, tmp_path, monkeypatch, family
):
    monkeypatch.chdir(tmp_path)
    train(shutil.copytree(own_data, "data"), "run", tiny_model(family), f"{SHORT} --lr 0.05")
    fsic("export", "run", "--out", "THIS_FOLDER")
    Image.open(scenes / "images" / "test-0.png").resize((70, 40)).save("photo.jpg")
    theirs = {}
    exec(
        re.search(r"```python(.*)```", (tmp_path / "THIS_FOLDER/README.md").read_text(), re.S)[
            1
        ].replace("BASE_FOLDER", tiny_model(family)),
        theirs,
    )

    captioner = Captioner.load("THIS_FOLDER", precision="float32")
    images = captioner.model.for_decoding(next(captioner.raw_images.read(["photo.jpg"], 1)))
    teacher, writes = captioner.members[0], captioner.interface.vocabulary.writes
    with torch.no_grad():
        ours = teacher(torch.tensor([[BOS]]), teacher.begin(images))[0][0, 0]
        wanted = theirs["model"](**theirs["inputs"]).logits[0, -1, writes]
        with theirs["model"].disable_adapter():
            before = theirs["model"](**theirs["inputs"]).logits[0, -1, writes]
    assert (ours - wanted).abs().max() < 0.01 < 0.3 < (before - wanted).abs().max()


def test_best_carries_the_small_decoder_and_takes_its_captions(
    own_data, scenes, tiny_model, tmp_path
):
    run, model = tmp_path / "run", tmp_path / "model"
    train(own_data, run, tiny_model(), f"{SHORT} --decode-max-len 40 --scale 0.1", "best")
    fsic("export", run, "--out", model)
    image = scenes / "images" / "test-0.png"
    small = [one.text for one in Captioner.load(run / "stages" / "fast").candidates(image, 32)[0]]
    shutil.rmtree(run)
    # The pretrained model is random here, so the reranker must prefer the other.
    assert Captioner.load(model).caption(image)[0] in small


def test_distilled_learns_from_the_teachers_corpus_and_ships_without_it(
    scenes, tiny_model, tmp_path
):
    data, run, teacher = (
        tmp_path / "data",
        tmp_path / "run",
        shutil.copytree(tiny_model(), tmp_path / "large"),
    )
    fsic("prepare", *inputs(scenes, "unpaired-captions"), "--encoder", "pixels", "--out", data)
    train(data, run, teacher, "--cpu --width 16 --scale 0.01 --log-interval 1", "distilled")
    labels = read_labels(run / "stages" / "labels-1.json")[1]
    corpus = PreparedData(run / "stages" / "data")
    written = sorted(text for label in labels.values() for text, _ in label)
    assert written and sorted(map(corpus.caption, corpus.unpaired_caption_rows)) == written
    assert "loss_captions" in read_history(run)["train_inner"][-1]
    moved = teacher.rename(tmp_path / "moved")
    assert fsic("evaluate", run, data, "--json").json["images"] == 9
    image, large = scenes / "images" / "test-0.png", run / "stages" / "pretrained"
    vocabulary_of.cache_clear()
    assert "--pretrained-model" in refused("caption", large, image)
    assert fsic("caption", large, image, "--pretrained-model", moved).out


def test_it_needs_the_image_files(scenes, tiny_model, tmp_path):
    own = shutil.copytree(scenes, tmp_path / "scenes")
    fsic("prepare", *inputs(own), "--encoder", "pixels", "--out", tmp_path / "data")
    (own / "images" / "valid-0.png").unlink()
    printed = train(tmp_path / "data", tmp_path / "run", tiny_model(), SHORT, status=2).err
    assert "valid-0.png is no longer at" in printed


def test_a_paused_run_has_not_run_the_tower_ahead(data, tiny_model, tmp_path):
    own = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("tokens-2"))
    flags = "--recipe pretrained --cpu --max-update 1 --max-valid-images 1 --decode-beam 1".split()
    flags += ["--lesson-images", 0]
    fsic("train", own, "--save-dir", tmp_path / "run", "--pretrained-model", tiny_model(), *flags)
    assert through_tower(own) == 2 + 1


@pytest.mark.hub
def test_the_real_model_describes_a_drawing(data, scenes):
    try:
        ModelPlace.find(DEFAULT_MODEL).with_weights()
    except InputError as error:
        pytest.skip(str(error))
    prepared = PreparedData(data)
    entry = prepared.split("test").entries[0]
    caption = untrained_captioner(Decoding(device="cpu")).caption(entry.path)[0]
    assert entry.captions[0].split()[1] in caption.lower()  # its colour


def test_tokens_of_another_precision_or_resolution_are_not_reused(own_data, tiny_model):
    data, settings = PreparedData(own_data), PretrainedSettings(pretrained_model=tiny_model())

    def view(precision, resolution=0):
        vocabulary = vocabulary_of(replace(settings, pretrained_resolution=resolution).spec)
        return PretrainedData(data, Tower(vocabulary, "cpu", precision))

    rows = data.split("test").rows[:2]
    view("float32").images(rows)
    lacking = [
        one.prepare_images(rows)[0] for one in (view("float32"), view("bf16"), view("float32", 64))
    ]
    assert lacking == [0, 2, 2]


def test_a_model_needs_no_generation_config(own_data, tiny_model, tmp_path):
    (shutil.copytree(tiny_model(), tmp_path / "model") / "generation_config.json").unlink()
    train(own_data, tmp_path / "run", tmp_path / "model", f"{SHORT} --max-update 1")
    vocabulary = Captioner.load(tmp_path / "run").interface.vocabulary
    assert vocabulary.tokenizer.decode([vocabulary.writes[EOS]]) == "<end>"
