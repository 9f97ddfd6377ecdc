"""llama.cpp's own server runs our files."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

from fairseq_fsic.readers.tables import format_table
from tests.commands import fsic, refused
from tests.serving.servers import ask, messages, until

CAPTIONS = {"red": "a red circle", "green": "the green square", "blue": "blue on black"}
FLAGS = (
    "--recipe pretrained --cpu --pretrained-precision float32 --scale 2 --lr 0.01 --batch-size 3"
)


@contextmanager
def llama_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = ["-m", folder / "model.gguf", "--mmproj", folder / "mmproj.gguf"]
    words = ["llama-server", *files, "--port", str(port), "-t", "1", "-c", "2048", "--offline"]
    words += ["--flash-attn", "off"]  # without F16C, its halves are very slow

    def ready():
        assert server.poll() is None
        with suppress(OSError):
            return ask(f"http://127.0.0.1:{port}/health")[0] == 200

    with subprocess.Popen(words) as server:
        try:
            until(ready)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not installed")
def test_llama_cpp_computes_what_transformers_does_whatever_it_is_asked(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for colour in CAPTIONS:
        Image.new("RGB", (64, 32), colour).save(f"{colour}.png")
    (tmp_path / "pairs.csv").write_text(format_table((f"{c}.png", t) for c, t in CAPTIONS.items()))
    fsic("prepare", "--pairs", "pairs.csv", "--encoder", "pixels", "--out", "data")
    model = tiny_model(width=32, tokens=("\n\n", "<row_1_col_1>"))
    fsic("train", "data", "--save-dir", "run", "--pretrained-model", model, *FLAGS.split())
    fsic("export", "run", "--out", "out", "--gguf", "--merged")
    assert (tmp_path / "out" / "Modelfile").read_text().count("FROM ./") == 2
    photos = [tmp_path / f"{colour}.png" for colour in CAPTIONS]
    with llama_server(tmp_path / "out") as url:
        found = [
            ask(url, {"messages": messages(photo.read_bytes()), "max_tokens": 1, "logprobs": True})[
                1
            ]
            for photo in photos
        ]
    processor, model = (
        AutoProcessor.from_pretrained("out"),
        AutoModelForImageTextToText.from_pretrained("out"),
    )
    side = model.config.vision_config.image_size
    tile, edge = "<image>" * 4, "<fake_token_around_image>"
    shown = f"{edge}<row_1_col_1>{tile}\n\n{edge}<global-img>{tile}{edge}"  # as llama.cpp shows it
    chat = processor.apply_chat_template(messages(b""), add_generation_prompt=True)
    ids = processor.tokenizer(chat.replace("<image>", shown), return_tensors="pt")["input_ids"]
    for photo, theirs in zip(photos, found, strict=True):
        # Its overview is stretched, as in training. This build pads the tile before it.
        views = [ImageOps.pad(Image.open(photo), (side, side)), Image.open(photo)]
        pixels = processor.image_processor([views], return_tensors="pt")["pixel_values"]
        ours = model(ids, pixel_values=pixels).logits[0, -1].log_softmax(0)
        top = theirs["choices"][0]["logprobs"]["content"][0]["top_logprobs"][:5]
        assert theirs["usage"]["prompt_tokens"] == ids.size(1)
        assert [one["logprob"] for one in top] == pytest.approx(
            ours[[one["id"] for one in top]].tolist(), abs=0.05
        )


def test_other_models_are_refused_with_the_way_to_go(data, run, tiny_model, tmp_path):
    assert "has --onnx" in refused("export", run, "--out", tmp_path / "out", "--merged")
    flags = ["--recipe", "pretrained", "--pretrained-model", tiny_model("llava"), "--scale", 0.01]
    own = shutil.copytree(data, tmp_path / "data")
    fsic(
        "train",
        own,
        "--save-dir",
        tmp_path / "run",
        *flags,
        "--max-valid-images",
        1,
        "--plain-beam",
        1,
        "--decode-beam",
        1,
    )
    assert "convert_hf_to_gguf.py" in refused(
        "export", tmp_path / "run", "--out", tmp_path / "out", "--gguf"
    )
    assert not (tmp_path / "out").exists()
