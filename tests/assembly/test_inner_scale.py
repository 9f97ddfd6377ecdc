from copy import deepcopy

import numpy as np
import pytest
import torch

from fairseq_fsic.criterions.extra_terms import ObjectiveSettings
from fairseq_fsic.criterions.inner_loop import refine
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.batches import Images, pack
from fairseq_fsic.tasks.inner_scale import scaled_to
from fairseq_fsic.training.logs import read_history
from tests import tiny
from tests.commands import TINY, fsic, inputs
from tests.preparation.test_given_features import stored, write_matrix


def test_a_model_of_smaller_features_finds_the_same_ones_at_its_scale(monkeypatch):
    # The law holds for gradients far below the optimiser's epsilon, as the authors' are.
    monkeypatch.setattr("fairseq_fsic.criterions.inner_loop.REFERENCE_BATCH", 10**8)
    model, captions, noise = tiny.model(), pack(tiny.captions(4)), tiny.images(4).features
    smaller = deepcopy(model)
    for teacher in smaller.teachers:
        teacher.projection.weight.data /= 0.2
    moves = []
    for one, size in ((model, 1), (smaller, 0.2)):
        settings = scaled_to(ObjectiveSettings(inner_steps=4, inner_dropout="off"), size)
        start = settings.pseudo_sigma * noise
        moves.append(refine(one.teachers, Images(start), captions, settings).features - start)
    assert moves[0].abs().max() > 0
    torch.testing.assert_close(moves[1], 0.2 * moves[0], rtol=1e-3, atol=0)


def test_small_features_get_a_warning_and_the_option_fits_them(data, scenes, tmp_path):
    signs = {name: np.where(row > row.mean(), 0.125, -0.125) for name, row in stored(data).items()}
    given = ["--features", write_matrix(tmp_path / "features.npy", signs)]
    fsic("prepare", *inputs(scenes, "images"), *given, "--out", tmp_path / "data")
    assert abs(PreparedData(tmp_path / "data").store.read(0)).max() == 0.125

    def train(name, *flags):
        flags = ["--save-dir", tmp_path / name, *TINY, "--log-interval", 6, *flags]
        printed = fsic("train", tmp_path / "data", "--recipe", "paper-tiny", *flags).err
        return printed, read_history(tmp_path / name)["train_inner"][-1]["loss_captions"]

    size = 0.125 / 0.65
    warned, fixed = train("fixed")
    quiet, found = train("fitted", "--inner-scale", "fitted")
    _, wanted = train("given", "--inner-lr", size**2, "--pseudo-sigma", 0.1 * size)
    assert "need about 0.037" in warned and "need about" not in quiet
    assert found == pytest.approx(wanted, abs=1e-4) and found != fixed
