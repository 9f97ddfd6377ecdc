import pytest

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training.schedule import vocabulary_for
from tests.commands import TINY, checkpoint, fsic, refused
from tests.training.plans import flags_of, plan_of


@pytest.fixture
def flags(data, tmp_path):
    return lambda recipe, given, scale=None: (
        plan_of(data, tmp_path, recipe, flags_of(given.split()), scale=scale).last.flags
    )


def test_a_later_end_stretches_the_phases_that_lead_up_to_it(flags):
    stretched, whole = flags("aligned", "--max-update 1440", 0.25), flags("aligned", "")
    assert stretched == whole | {"max-update": 1440}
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


@pytest.mark.parametrize("recipe", ["fast", "aligned", "lookup", "pretrained"])
def test_no_recipe_cuts_a_long_caption(scenes, tiny_model, tmp_path, recipe):
    text = "A Boeing 747, at Heathrow. " + " ".join(f"Word{i}" for i in range(150))
    (pairs := tmp_path / "pairs.csv").write_text(f'image,caption\npairs-0.png,"{text}"')
    given = ["--pairs", pairs, "--images", scenes / "images", "--encoder", "pixels", "--strict"]
    words = "--vocabulary words --min-count 1".split() * (recipe == "pretrained")
    fsic("prepare", *given, *words, "--out", tmp_path / "data")
    data = PreparedData(tmp_path / "data")
    base = {"pretrained-model": tiny_model()} if recipe == "pretrained" else {}
    flags = plan_of(data.path, tmp_path / "run", recipe, base).last.flags
    vocabulary = vocabulary_for(flags, data)
    tokens = vocabulary.encode(data.caption(0))
    assert vocabulary.decode(tokens) == text and not flags.get("max-caption-length")
    assert flags["decode-max-len"] >= len(tokens)


def test_an_unknown_flag_is_refused_by_its_name_before_any_work(scenes, tmp_path):
    command = [
        "learn",
        scenes / "images",
        "--pairs",
        scenes / "pairs.csv",
        "--out",
        tmp_path / "out",
    ]
    printed = refused(*command, "--max-wrods", 5)
    assert "no option --max-wrods" in printed and "Found" not in printed
    assert not (tmp_path / "out").exists()


def test_a_stored_plan_is_run_whatever_its_recipe_says_by_then(data, tmp_path):
    (recipe := tmp_path / "own.yaml").write_text("extends: fast\nflags: {width: 16}")
    command = ["train", data, "--save-dir", run := tmp_path / "run", "--recipe", recipe, "--cpu"]
    fsic(*command, "--scale", 0.01, "--max-update", 2)
    recipe.write_text("extends: fast\nflags: {width: 99, lr: 0.5}")
    fsic(*command)
    now = checkpoint(run)["cfg"]
    assert (
        now["model"]["width"],
        now["optimization"]["lr"],
        now["optimization"]["max_update"],
    ) == (16, [0.005], 6)
