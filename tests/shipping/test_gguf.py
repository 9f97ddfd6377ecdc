"""llama.cpp's own server runs our files."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest
from PIL import Image

from fairseq_fsic import Captioner
from fairseq_fsic.readers.tables import format_table
from tests.commands import fsic, refused
from tests.serving.servers import ask, messages, until

CAPTIONS = {"red": "a red circle", "green": "the green square", "blue": "blue on black"}
FLAGS = (
    "--recipe pretrained --cpu --pretrained-precision float32 --scale 9 --lr 0.01 --batch-size 3"
)


@contextmanager
def llama_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = ["-m", folder / "model.gguf", "--mmproj", folder / "mmproj.gguf"]
    words = ["llama-server", *files, "--port", str(port), "-t", "1", "-c", "2048", "--offline"]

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
def test_llama_cpp_writes_our_captions_whatever_it_is_asked(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in CAPTIONS:
        Image.new("RGB", (90, 50), colour).save(f"{colour}.png")
    (tmp_path / "pairs.csv").write_text(format_table((f"{c}.png", t) for c, t in CAPTIONS.items()))
    fsic("prepare", "--pairs", "pairs.csv", "--encoder", "pixels", "--out", "data")
    model = tiny_model(width=32)
    fsic("train", "data", "--save-dir", "run", "--pretrained-model", model, *FLAGS.split())
    fsic("export", "run", "--out", "out", "--gguf")
    assert (tmp_path / "out" / "Modelfile").read_text().count("FROM ./") == 2
    photos = [tmp_path / f"{colour}.png" for colour in CAPTIONS]
    with llama_server(tmp_path / "out") as url:
        found = [ask(url, {"messages": messages(photo.read_bytes())})[1] for photo in photos]
    assert [one["choices"][0]["message"]["content"].strip() for one in found] == [
        *CAPTIONS.values()
    ]
    request = Captioner.load("run").raw_images.requester(photos[0], {})
    assert found[0]["usage"]["prompt_tokens"] == len(request.ids) + 1  # one tile, as in training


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
