"""docs/how-to/paper.md as it is written, with drawings for COCO and a tiny model."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.evaluation import spice
from tests import commands
from tests.commands import ROOT, TINY, call

PAPERS = {"Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "WMD"}


def write_karpathy(data, scenes, folder):
    """With 204 training images, so that 1% of them is two."""
    parts, images = PreparedData(data).parts, []
    (folder / "coco" / "train2014").mkdir(parents=True)
    splits = {"restval": parts["train"].entries * 17}
    for split, entries in (
        splits | {name: parts[name].entries for name in ("valid", "test")}
    ).items():
        for entry in entries:
            name = f"{len(images)}.png"
            shutil.copy(scenes / "images" / entry.name, folder / "coco" / "train2014" / name)
            place = {"filepath": "train2014", "filename": name, "cocoid": len(images)}
            sentences = [{"raw": text} for text in entry.captions]
            images.append(place | {"split": split, "sentences": sentences})
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images}))


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
def test_from_a_karpathy_json_to_the_table(data, scenes, tmp_path):
    write_karpathy(data, scenes, tmp_path)
    (tmp_path / "word2vec.txt").write_text("2 2\ncircle 0 0\nbackground 0 1\n")
    page = (ROOT / "docs" / "how-to" / "paper.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    train, generate = (shlex.join(commands.fairseq_command(one)) for one in ("train", "generate"))
    for old, new in {
        "fsic prepare": f"{shlex.quote(sys.executable)} -m fairseq_fsic prepare",
        "resnet101": "pixels",
        "word2vec.bin": "word2vec.txt",
        "fairseq-train": f"{train} {shlex.join(TINY)}",
        "fairseq-generate": generate,
        "for run in pairs all": "for run in all",  # Java is slow to start
        "pairs/generate-test.txt": "",
    }.items():
        assert old in script
        script = script.replace(old, new)
    has_spice = any(spice.cache_folder().glob("*-models.jar"))
    never_fetch = {spice.FOLDER_VARIABLE: str(spice.cache_folder())}
    printed = call("bash", "-ec", script, cwd=tmp_path, env=os.environ | never_fetch).out
    row = dict(re.findall(r"(\w+) = ([\d.]+)", printed.splitlines()[-1]))
    assert row.keys() >= PAPERS and ("SPICE" in row) == has_spice
    results = json.loads((tmp_path / "all" / "results-test.json").read_text())
    assert [one["image_id"] for one in results] == list(range(213, 222))
    assert (tmp_path / "pairs" / "checkpoint_best.pt").exists()
