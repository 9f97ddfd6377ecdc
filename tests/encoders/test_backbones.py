import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.encoders.backbones import Timm
from fairseq_fsic.encoders.encoder import Encoder
from tests.commands import fsic, real, refused

PICTURE = Image.radial_gradient("L").convert("RGB")


def pretrained(name, **options):
    try:
        return Encoder(name, **options)
    except InputError as error:
        if not isinstance(error.__cause__, OSError) and "cannot fetch" not in str(error):
            raise
        pytest.skip(str(error))


def assert_match(found, name, keys):
    listed = real(f"flickr8k/features/{name}.ids.txt").read_text().split("\n")
    matrix = np.load(real(f"flickr8k/features/{name}.npy"), mmap_mode="r")
    wanted = torch.tensor(matrix[[listed.index(key) for key in keys]]).float()
    assert (
        torch.cosine_similarity(torch.tensor(np.concatenate(list(found))).float(), wanted).min()
        > 0.99
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    ("encoder", "name"),
    [("timm/resnet50.a1_in1k", "resnet50"), ("google/siglip-base-patch16-224", "siglip")],
)
def test_features_match_the_reference_ones(encoder, name):
    images = real("flickr8k/few-shot/unpaired-images.txt").read_text().split()[:10]
    encoder = pretrained(encoder)
    assert_match(
        encoder.images([real("flickr8k/images") / image for image in images]), name, images
    )
    assert encoder.reads_text == (name == "siglip")
    if encoder.reads_text:
        captions = real("flickr8k/few-shot/unpaired-captions.txt").read_text().split("\n")[:5]
        assert_match(encoder.texts(captions), "siglip-text", captions)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "width"), [("facebook/dinov2-small", 384), ("resnet18.a1_in1k", 512)]
)
def test_image_only_encoders_pool_or_give_a_grid(name, width):
    for grid, regions in ((0, 1), (3, 9)):
        encoder = pretrained(name, grid=grid)
        assert next(encoder.images([PICTURE])).shape == (regions, width)
        assert not encoder.reads_text


def test_torchvision_features_are_what_its_classifier_reads(monkeypatch):
    from torchvision import models

    model = models.resnet18().eval().requires_grad_(False)  # its weights are not on the hub
    monkeypatch.setattr(models, "get_model", lambda name, weights: deepcopy(model))
    pooled, grid = (
        next(Encoder("resnet18", size, device="cpu", precision="float32").images([PICTURE]))
        for size in (0, 7)
    )
    preset = models.ResNet18_Weights.DEFAULT.transforms(resize_size=224)
    wanted = torch.nn.Sequential(*list(model.children())[:-1])(preset(PICTURE)[None]).flatten()
    assert pooled[0] == pytest.approx(wanted.numpy(), abs=0.01)
    assert grid.mean(0, dtype=float) == pytest.approx(wanted.numpy(), abs=0.01)


@pytest.mark.parametrize(
    ("name", "to_map"),
    [
        ("test_resnet", lambda found: found),
        ("test_efficientnet", lambda found: found),
        ("test_vit", lambda found: found[:, 1:].mT.unflatten(2, (10, 10))),
        ("swin_tiny_patch4_window7_224", lambda found: found.permute(0, 3, 1, 2)),
    ],
)
def test_a_timm_grid_is_the_last_map_before_pooling(monkeypatch, name, to_map):
    import timm

    model = timm.create_model(name, num_classes=0).eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **options: model)
    backbone = Timm(name)
    pixels = torch.randn(1, 3, *[backbone.preprocessing.size] * 2)
    with torch.no_grad():
        torch.testing.assert_close(
            backbone.feature_map(pixels), to_map(model.forward_features(pixels))
        )


def test_a_clip_model_in_a_folder(tmp_path):
    import transformers

    small = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    tokens = ["<|startoftext|>", "a</w>", "b</w>", "<|endoftext|>"]
    text = small | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 3}
    config = transformers.CLIPConfig(text_config=text, vision_config=small, projection_dim=5)
    model, processor = transformers.CLIPModel(config).eval(), transformers.CLIPImageProcessor()
    tokenizer = transformers.CLIPTokenizer({token: i for i, token in enumerate(tokens)}, [])
    for part in (model, processor, tokenizer):
        part.save_pretrained(tmp_path)
    encoder = Encoder(str(tmp_path), device="cpu")
    with torch.no_grad():
        wanted = model(
            **tokenizer(["b"], return_tensors="pt"), **processor(PICTURE, return_tensors="pt")
        )
    found = next(encoder.images([PICTURE])), next(encoder.texts(["b", "a b a"]))
    for ours, theirs in zip(found, (wanted.image_embeds, wanted.text_embeds), strict=True):
        assert torch.cosine_similarity(torch.tensor(ours).float(), theirs) > 0.999


def test_a_siglip_folder_as_transformers_5_saves_it_may_move_but_not_change(
    scenes, tmp_path, monkeypatch
):
    import transformers

    monkeypatch.chdir(tmp_path)
    small = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.SiglipConfig(text_config=small | {"vocab_size": 4}, vision_config=small)
    transformers.SiglipModel(config).save_pretrained("model")
    steps = transformers.SiglipImageProcessor(image_mean=[0.1] * 3).to_dict()
    Path("model/processor_config.json").write_text(json.dumps({"image_processor": steps}))
    command = ["prepare", "--unpaired-images", scenes / "images", "--out", "data", "--encoder"]
    fsic(*command, "model")
    assert PreparedData("data").store.encoder.preprocessing.mean == (0.1,) * 3
    assert "already prepared" in fsic(*command, Path("model").rename("moved")).err
    pairs = ["--pairs", scenes / "pairs.csv", "--images", scenes / "images", "--out", "other"]
    assert "tokeniser" in refused("prepare", *pairs, "--encoder", "moved")
    transformers.SiglipModel(config).save_pretrained("moved")
    assert "encoder's weights" in refused(*command, "moved")


def test_an_unknown_encoder_is_named():
    with pytest.raises(InputError, match="cannot load the encoder timm/no_such_net"):
        Encoder("no_such_net")
