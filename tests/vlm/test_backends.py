"""The reference backend equals transformers, and the fast one equals the reference."""

import shutil

import pytest
import torch
import transformers
from PIL import Image

from fairseq_fsic.criterions.losses import logits_of
from fairseq_fsic.models.batches import Images, pack
from fairseq_fsic.models.decoder import select
from fairseq_fsic.models.pretrained import frozen, shared_prefix
from fairseq_fsic.models.pretrained.model import TowerSpace
from fairseq_fsic.models.pretrained.reference import Reference
from fairseq_fsic.models.registry import architecture
from fairseq_fsic.text.symbols import BOS, EOS, PAD
from tests.vlm.models import FAMILIES

TOKENS = torch.tensor([[BOS, 40, 50, 60, 70], [BOS, 90, 80, 70, 60]])


@pytest.fixture(scope="module")
def pictures(scenes):
    """Of two shapes, so that their numbers of tokens differ where the processor allows it."""
    first, second = (Image.open(scenes / "images" / f"test-{i}.png") for i in range(2))
    return [first.resize((90, 40)), second.resize((50, 60))]


def decoder(folder, moved=0.0, **settings):
    torch.manual_seed(0)
    values = {"pretrained_model": folder, "pretrained_precision": "float32", "lora_rank": 2}
    built = architecture("fsic_pretrained").build(values | settings, 0, 0)
    with torch.no_grad():
        for weight in built.parameters():
            weight += moved * torch.randn_like(weight)
    return built


def seen(built, pictures):
    requests = tuple(map(built.backend.tower, pictures))
    return TowerSpace(1, False).for_decoding(Images(torch.zeros(2, 1, 1), None, requests))


@pytest.mark.parametrize("resolution", [0, 64])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_gives_transformers_logits_whole_and_in_steps(
    tiny_model, pictures, family, resolution
):
    folder = tiny_model(family)
    ours = decoder(folder, pretrained_backend="reference", pretrained_resolution=resolution)
    images, vocabulary = seen(ours, pictures), ours.backend.vocabulary
    theirs, wanted = transformers.AutoModelForImageTextToText.from_pretrained(folder), []
    for picture, tokens in zip(pictures, TOKENS, strict=True):
        inputs, caption = dict(vocabulary.inputs(picture)), ours.backend.reads[tokens[None, 1:]]
        shape = inputs.pop("attention_mask").shape
        for name in [name for name, value in inputs.items() if getattr(value, "shape", 0) == shape]:
            inputs[name] = torch.cat([inputs[name], caption * (name == "input_ids")], 1)
        wanted.append(theirs(**inputs).logits[0, -5:, vocabulary.writes])
    wanted, close = torch.stack(wanted), {"atol": 0.02, "rtol": 0}  # the tokens are in float16
    torch.testing.assert_close(ours(TOKENS, ours.begin(images))[0], wanted, **close)
    with torch.no_grad():
        rows, state = torch.tensor([1, 0, 1]), ours(TOKENS[:, :2], ours.begin(images))[1]
        state = select(state, rows)
        for step in range(2, 5):
            logits, state = ours(TOKENS[rows, step, None], state)
            torch.testing.assert_close(logits[:, 0], wanted[rows, step], **close)


@pytest.mark.parametrize(("family", "language_model"), sorted(shared_prefix.EQUAL_FOR))
def test_the_fast_path_gives_the_references_logits_and_gradients(
    tiny_model, pictures, family, language_model
):
    folder = tiny_model(
        family, language_model, **{"sliding_window": None} if language_model == "mistral" else {}
    )
    captions = pack(
        torch.tensor([[40, 50, EOS], [60, EOS, PAD], [70, 80, EOS]]), torch.tensor([0, 1, 1])
    )
    found = []
    for kind, backend in (("auto", shared_prefix.SharedPrefix), ("reference", Reference)):
        ours = decoder(folder, 0.1, pretrained_backend=kind, pretrained_resolution=64)
        assert isinstance(ours.backend, backend)
        logits = logits_of(ours.read(seen(ours, pictures), captions), ours.head())
        found.append([logits, *torch.autograd.grad(logits.square().mean(), [*ours.parameters()])])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_a_sliding_window_keeps_a_model_off_the_fast_path(tiny_model):
    assert isinstance(decoder(tiny_model("llava", "mistral", sliding_window=8)).backend, Reference)


@pytest.mark.parametrize("family", ["idefics3", "smolvlm", "internvl", "lfm2_vl"])
def test_a_higher_resolution_gives_tiles(tiny_model, pictures, family):
    picture = pictures[0].resize((180, 90))
    towers = (decoder(tiny_model(family), pretrained_resolution=n).backend.tower for n in (0, 64))
    one, several = (len(tower(picture).tokens) for tower in towers)
    assert several > one


def test_an_answer_starts_and_ends_as_in_the_chat_template(tiny_model):
    vocabulary = decoder(tiny_model()).backend.vocabulary
    assert vocabulary.tokenizer.decode([vocabulary.writes[EOS]]) == "<end>"
    assert (
        vocabulary.tokenizer.decode([vocabulary.writes[i] for i in vocabulary.encode("a red")])
        == " a red"
    )


def test_cached_steps_equal_a_whole_reading_however_rows_fork_and_end(tiny_model, pictures):
    ours, draw = decoder(tiny_model(), 0.1), torch.Generator().manual_seed(0)
    with torch.no_grad():
        start = ours.begin(seen(ours, pictures))
        state, image, read = start, torch.arange(2), torch.zeros(2, 0, dtype=torch.long)
        for step in range(45):
            count = int(torch.randint(1, 9, (), generator=draw))
            rows = torch.randint(len(image), (count,), generator=draw)
            tokens = torch.randint(10, 90, (count, 1), generator=draw)
            image, read = image[rows], torch.cat([read[rows], tokens], 1)
            if step == 20:  # a state stays whole when another goes on from it
                ours(tokens.flip(0), select(state, rows.flip(0)))
            logits, state = ours(tokens, select(state, rows))
            with torch.enable_grad():
                wanted = ours(read, select(start, image))[0][:, -1:]
            torch.testing.assert_close(logits, wanted, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("resolution", [0, 64])
def test_a_batch_gives_each_image_its_own_tokens(tiny_model, pictures, monkeypatch, resolution):
    tower = decoder(tiny_model(), pretrained_resolution=resolution).backend.tower
    shown = [pictures[0], pictures[0].rotate(180), pictures[1], pictures[1].rotate(180)]
    alone = list(tower.see(shown))
    monkeypatch.setattr(tower, "batch_size", 3)
    torch.testing.assert_close(list(tower.see(shown)), alone, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_wide_model_keeps_few_activations_and_gets_the_same_gradient(
    tiny_model, pictures, monkeypatch, tmp_path, backend
):
    captions, found, kept = pack(torch.tensor([[40, 50, EOS], [60, EOS, PAD]])), [], []
    for width, folder in (
        (10**6, tiny_model()),
        (1, shutil.copytree(tiny_model(), tmp_path / "copy")),
    ):
        monkeypatch.setattr(frozen, "CHECKPOINTED_WIDTH", width)
        ours, sizes = decoder(str(folder), 0.1, pretrained_backend=backend), []
        images = seen(ours, pictures)
        count = lambda t, sizes=sizes: (sizes.append(t.numel()), t)[1]  # noqa: E731
        with torch.autograd.graph.saved_tensors_hooks(count, lambda t: t):
            rows = ours.read(images, captions)
        loss = rows.square().mean() + ours(TOKENS, ours.begin(images))[0].square().mean()
        found.append(torch.autograd.grad(loss, [*ours.parameters()]))
        kept.append(sum(sizes))
    torch.testing.assert_close(*found)
    assert kept[1] < kept[0] / 2


def test_a_model_that_would_think_is_asked_not_to(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "thinker")
    thinks = "{% if add_generation_prompt and enable_thinking is not false %} <think>{% endif %}"
    (file := folder / "chat_template.jinja").write_text(file.read_text() + thinks)
    vocabulary = decoder(str(folder)).backend.vocabulary
    asked = vocabulary.processor.apply_chat_template(vocabulary._turn(), add_generation_prompt=True)
    assert asked == f"{vocabulary.chat()} <think>"
