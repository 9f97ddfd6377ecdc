import shutil
import sys

import pytest

from fairseq_fsic import Captioner
from tests.commands import ROOT, TINY, call, fsic

WITHOUT = "import runpy, sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split())); "


@pytest.mark.parametrize("kind", ["pooled", "with captions", "transformer"])
def test_onnxruntime_alone_gives_our_captions(data, scenes, run, tmp_path, kind):
    if kind == "transformer":
        run, flags = tmp_path / "run", [*TINY, "--arch", "fsic_transformer", "--plain-beam", 1]
        fsic("train", data, "--recipe", "paper-small", "--save-dir", run, *flags)
    export = ["export", run, "--out", tmp_path / "model", *["--with-captions"] * ("with" in kind)]
    fsic(*export)
    fsic(*export, "--onnx")
    (photos := tmp_path / "photos").mkdir()
    for image in [
        *(scenes / "images").glob("test-*"),
        ROOT / "tests" / "fixtures" / "drawing.heic",
    ]:
        shutil.copy(image, photos)
    code = WITHOUT + "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    script = tmp_path / "model" / "caption.py"
    printed = call(sys.executable, "-c", code, "torch fairseq_fsic", script, photos).out
    wanted = Captioner.load(tmp_path / "model").caption(sorted(photos.iterdir()))
    assert [line.split("\t")[1] for line in printed.splitlines()] == wanted


def test_captioning_from_an_export_needs_only_the_light_install(scenes, run, tmp_path):
    fsic("export", run, "--out", model := tmp_path / "model")
    heavy = "fairseq tensorboard matplotlib pycocoevalcap hydra omegaconf h5py timm torchvision "
    heavy += "transformers peft pyarrow python_calamine jinja2 yaml onnx pi_heif "
    heavy += "google tifffile imagecodecs"
    code, image = WITHOUT + "runpy.run_module('fairseq_fsic')", scenes / "images" / "test-0.png"
    printed = call(sys.executable, "-c", code, heavy, "caption", model, image).out
    assert printed == f"{image}\t{Captioner.load(model).caption(image)[0]}\n"
