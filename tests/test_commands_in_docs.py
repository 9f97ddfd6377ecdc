"""The docs' commands, as they are written. Tiny models stand in under the real ones' names."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv

import pytest
import transformers

from fairseq_fsic.common.identity import DEFAULT_ENCODER
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.models.pretrained.spec import DEFAULT_MODEL
from tests.commands import ROOT, call
from tests.tutor.mock import tutor_server
from tests.vlm.models import SMALL, VISION

PAGES = ["README.md", "docs/tutorial.md", "docs/how-to/train.md"]
# These install, wait for a person, or run all the tests. Each has a test of its own, or is CI.
NOT_RUN = ("pip install", "./test", "fsic review", "fsic serve")
ENTRY = "#!{python}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [line for line in lines if not line.startswith(NOT_RUN)]


@pytest.fixture(scope="module")
def hub(tiny_model, tmp_path_factory):
    cache, commit = tmp_path_factory.mktemp("hub"), "0" * 40
    for name in (DEFAULT_MODEL, DEFAULT_ENCODER):
        folder = cache / f"models--{name.replace('/', '--')}"
        (folder / "refs").mkdir(parents=True)
        (folder / "refs" / "main").write_text(commit)
        files = folder / "snapshots" / commit
        if name == DEFAULT_MODEL:
            shutil.copytree(tiny_model(), files)
            continue
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
        text = SMALL | {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
        config = transformers.SiglipConfig(text_config=text, vision_config=VISION)
        pixels = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
        for part in (transformers.SiglipModel(config), pixels, tokenizer):
            part.save_pretrained(files)
    return cache


def installed_from_a_wheel(folder):
    """Its folder of programs. It borrows our dependencies, but not our editable install."""
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    venv.create(folder / "venv", symlinks=True)
    python, (wheel,) = folder / "venv" / "bin" / "python", folder.glob("*.whl")
    call(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    for tool in ("train", "generate"):
        text = ENTRY.format(python=python, module=f"fairseq_cli.{tool}", function="cli_main")
        (program := python.with_name(f"fairseq-{tool}")).write_text(text)
        program.chmod(0o755)
    return python.parent


@pytest.mark.parametrize("source", ["checkout", "wheel"])
def test_they_run(source, hub, tmp_path):
    programs = os.path.dirname(sys.executable)
    if source == "wheel":
        programs = installed_from_a_wheel(tmp_path)
    own = {"PATH": f"{programs}:{os.environ['PATH']}", "HF_HUB_CACHE": str(hub)}
    (work := tmp_path / "work").mkdir()
    (work / "examples").symlink_to(ROOT / "examples")
    write_scenes(work / "demo" / "scenes", pairs=12, unpaired=20, held_out=4)

    def run(line):
        environment = os.environ | own | {"HF_HUB_OFFLINE": "1"}
        done = subprocess.run(line, shell=True, cwd=work, env=environment, capture_output=True)
        assert done.returncode == 0, f"{line}\n{done.stderr.decode()[-2000:]}"
        return done.stdout.decode()

    place = run("python -c 'import fairseq_fsic as f; print(f.__file__)'")
    assert place.startswith(str(ROOT if source == "checkout" else tmp_path))
    with tutor_server() as ((_, url), requests):
        lines = dict.fromkeys(line for page in PAGES for line in commands_of(page))
        printed = [run(line.replace("http://localhost:11434/v1", url)) for line in lines]
    assert requests and "\nH-0\t" in printed[-1]
    assert (work / "model" / "model.json").exists() and (work / "report.html").exists()
    assert "(tutor)" in (work / "project" / "captions.csv").read_text("utf-8-sig")
