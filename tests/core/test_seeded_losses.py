import json

import pytest

from fairseq_fsic.training.logs import read_history
from tests.commands import ROOT, fsic

RELEASED = ROOT / "tests" / "fixtures" / "version4"
LOSSES = json.loads((RELEASED / "seeded-losses.json").read_text())


@pytest.mark.parametrize("flags", LOSSES, ids=lambda flags: flags.split()[1])
def test_the_papers_recipes_give_the_released_losses(flags, tmp_path):
    fsic("train", RELEASED / "data", "--save-dir", tmp_path, *flags.split())
    updates = read_history(tmp_path)["train_inner"]
    for found, wanted in zip(updates, LOSSES[flags], strict=True):
        # The log has four decimals, and another processor may round the last one differently.
        assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1.5e-4)
