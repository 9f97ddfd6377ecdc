import pytest

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.settings import CompareSettings
from fairseq_fsic.tasks.checks import RunSettings, idle_settings, refuse_conflicts
from fairseq_fsic.training.study import Study
from fairseq_fsic.training.variants import VARIANTS
from tests.commands import ROOT, TINY, fsic


@pytest.mark.parametrize(
    ("given", "idle", "used"),
    [
        (
            {"distillation": "self-critical"},
            "signal",
            "rerank_neighbours",
        ),
        ({}, "signal feature_scale rerank_neighbours", "inner_lr deal"),
        ({"feature_space": "centred", "inner_steps": 0}, "inner_lr", "signal feature_scale"),
        ({"unpaired_caption_batch_size": 0}, "inner_steps pseudo_features", "confidence"),
    ],
)
def test_settings_without_effect_are_known(data, given, idle, used):
    found = idle_settings(RunSettings(given, PreparedData(data)))
    assert found.keys() >= set(idle.split()) and not found.keys() & set(used.split())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"distillation": "mutual", "ensemble_size": 1}, "2 or more"),
        ({"pseudo_space": "projected", "pseudo_features": "predicted"}, "needs --pseudo-features"),
        ({"pseudo_features": "noise,dreamt"}, "must list"),
        ({"decode_lenpen": float("nan")}, "finite"),
        ({"arch": "fsic_fairseq_transformer", "cuda_graphs": "on"}, "wait for the GPU"),
        ({"arch": "fsic_pretrained", "cuda_graphs": "on"}, "wait for the GPU"),
    ],
)
def test_conflicts_are_refused(data, given, message):
    with pytest.raises(InputError, match=message):
        refuse_conflicts(RunSettings(given, PreparedData(data)))


def test_only_the_users_own_idle_flags_get_a_warning(data, tmp_path):
    command = ["train", data, "--recipe", "paper-tiny", "--save-dir", tmp_path, *TINY]
    printed = fsic(*command, "--signal", 0.5).err
    assert "--signal has no effect: --feature-space is raw." in printed
    assert printed.count("has no effect") == 1


def study_of(data, out, recipe):
    return Study(PreparedData(data), CompareSettings(data=data, out=out, recipe=recipe))


def test_compare_trains_the_twin_of_a_skipped_variant_even_if_it_was_not_asked_for(data, tmp_path):
    study = study_of(data, tmp_path, "fast")
    assert study.distinct(["pairs", "no-cr"]) == (["pairs", "all"], {"no-cr": "all"})


def test_compare_skips_variants_that_change_nothing(data, tmp_path):
    def skipped(folder, recipe, variants):
        return study_of(folder, tmp_path, recipe).distinct(list(variants))[1]

    same = "mean-teacher no-cr no-distillation no-inner-loop pseudo-label mutual-learning".split()
    assert skipped(data, "fast", VARIANTS) == dict.fromkeys(same, "all")
    assert skipped(data, "paper", VARIANTS) == {}
    assert skipped(data, "fast", ["pairs", "mean-teacher/pairs"]) == {"mean-teacher/pairs": "pairs"}
    with_text = ROOT / "tests" / "fixtures" / "version1" / "aligned" / "data"
    asked = ["pairs", "mean-teacher", "no-distillation", "no-inner-loop"]
    assert list(skipped(with_text, "aligned", asked)) == ["mean-teacher", "no-inner-loop"]
