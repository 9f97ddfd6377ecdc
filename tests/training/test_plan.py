import pytest

from fairseq_fsic.cli.options import parse_flags
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training.sizing import make_command
from tests.commands import TINY, fsic


@pytest.fixture
def flags(data, tmp_path):
    return lambda recipe, given, scale=None: (
        make_command(PreparedData(data), tmp_path, recipe, parse_flags(given.split()), scale).flags
    )


def test_a_later_end_stretches_the_phases_that_lead_up_to_it(flags):
    stretched, whole = flags("aligned", "--max-update 1440", 0.25), flags("aligned", "")
    assert stretched == whole | {"max-update": "1440"}
    assert flags("paper", "--max-update 9000")["caption-warmup-updates"] == 4490


def test_an_earlier_end_is_a_pause_and_says_so(data, tmp_path):
    command = ["train", data, "--recipe", "fast", "--save-dir", tmp_path, "--dry-run"]
    result = fsic(*command, "--max-update", 100)
    assert "--lr-period-updates 550" in result.out and "use --scale" in result.err


@pytest.mark.parametrize(
    "given", ["--lr-scheduler fixed", "--lr-scheduler inverse_sqrt --optimizer sgd"]
)
def test_another_scheduler_or_optimiser_drops_the_recipes_flags_for_its_own(data, tmp_path, given):
    fsic("train", data, "--recipe", "fast", "--save-dir", tmp_path, *TINY, *given.split())
    assert (tmp_path / "checkpoint_last.pt").exists()


@pytest.mark.parametrize("recipe", ["fast", "aligned", "distilled", "lookup", "pretrained"])
def test_no_recipe_cuts_a_long_caption(scenes, tiny_model, tmp_path, recipe):
    text = "A Boeing 747, at Heathrow. " + " ".join(f"Word{i}" for i in range(150))
    (pairs := tmp_path / "pairs.csv").write_text(f'image,caption\npairs-0.png,"{text}"')
    given = ["--pairs", pairs, "--images", scenes / "images", "--encoder", "pixels", "--strict"]
    words = "--vocabulary words --min-count 1".split() * (recipe == "pretrained")
    fsic("prepare", *given, *words, "--out", tmp_path / "data")
    data = PreparedData(tmp_path / "data")
    plan = make_command(data, tmp_path, recipe, {"pretrained-model": tiny_model()})
    view = plan.view(data)
    (tokens,) = view.tokens(data.parts["train"].rows, plan.number("max-caption-length")).tolist()
    assert view.vocabulary.decode(tokens) == text and plan.number("decode-max-len") >= len(tokens)
