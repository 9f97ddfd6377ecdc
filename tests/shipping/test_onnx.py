import sys

import pytest

from fairseq_fsic import Captioner
from tests.commands import TINY, call, fsic

WITHOUT = "import runpy, sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split())); "


@pytest.mark.parametrize("arch", ["fsic_nic", "fsic_transformer"])
def test_onnxruntime_alone_gives_our_captions(data, scenes, run, tmp_path, arch):
    if arch != "fsic_nic":
        run = tmp_path / "run"
        fsic("train", data, "--recipe", "paper-small", "--save-dir", run, *TINY, "--arch", arch)
    fsic("export", run, "--out", tmp_path / "model", "--onnx")
    images = [scenes / "images" / f"test-{i}.png" for i in range(9)]
    code = WITHOUT + "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    printed = call(
        sys.executable, "-c", code, "torch fairseq_fsic", tmp_path / "model" / "caption.py", *images
    ).out
    assert [line.split("\t")[1] for line in printed.splitlines()] == Captioner.load(run).caption(
        images
    )


def test_captioning_from_an_export_needs_only_the_light_install(scenes, run, tmp_path):
    fsic("export", run, "--out", tmp_path / "model")
    heavy = "fairseq tensorboard matplotlib pycocoevalcap hydra omegaconf h5py timm torchvision "
    heavy += "transformers peft pyarrow openpyxl jinja2 yaml onnx pillow_heif"
    code, image = WITHOUT + "runpy.run_module('fairseq_fsic')", scenes / "images" / "test-0.png"
    printed = call(sys.executable, "-c", code, heavy, "caption", tmp_path / "model", image).out
    assert printed == f"{image}\t{Captioner.load(run).caption(image)[0]}\n"
