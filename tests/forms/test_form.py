"""What the examples have in common is found, and kept whatever a model writes."""

import json
import math
import random
from dataclasses import replace

import pytest

from fairseq_fsic import InputError
from fairseq_fsic.common.form import Form, kind_of
from fairseq_fsic.common.words import words
from fairseq_fsic.metrics.diagnostics import diagnose
from fairseq_fsic.metrics.measures import WORD_F1, tag_scores
from fairseq_fsic.ranking.doubts import doubtful_words
from fairseq_fsic.ranking.paragraphs import Paragraphs
from fairseq_fsic.ranking.ranker import Candidate, Ranker
from fairseq_fsic.ranking.rules import Rules
from fairseq_fsic.ranking.tags import CommonTags, FamiliarTags
from fairseq_fsic.ranking.words import ExpectedWords

STYLE = [
    f"zq style, a {thing} stands in a field. It is {size}. The light is {light}. (c) Studio Nine"
    for thing, size, light in [("cow", "big", "low"), ("car", "old", "hard"), ("hut", "new", "dim")]
]
TAGS = ["cat, dog", "bird, cat, dog", "bird, dog", "bird, cat"]


def form_of(texts):
    return Form.of([[text] for text in texts], kind_of(texts))


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["A dog runs.", "A man, a dog and a boy sit", "Two cats."], "sentence"),
        (["一只狗在草地上跑", "两个人，一条船"], "sentence"),
        (STYLE, "paragraph"),
        (["これは犬です。草の上を走っています。"] * 3, "paragraph"),
        (TAGS, "tags"),
        (["猫、犬、鳥", "犬、車"], "tags"),
        (['{"a": 1}', '["b", "c"]'], "json"),
        (['{"a": 1}', "12"], "sentence"),
    ],
)
def test_the_kind(texts, kind):
    assert kind_of(texts) == kind


def test_only_whole_words_that_all_share_are_a_rule():
    assert (form_of(STYLE).opening, form_of(STYLE).ending) == ("zq style, a", "(c) Studio Nine")
    assert form_of(["A dog runs.", "A door opens.", "A doll sits."]).is_plain
    assert form_of(["Photo of a cat", "Photo of a car"]).is_plain  # two may agree by chance
    assert form_of(["照片：一只狗", "照片：两个人", "照片：三条船"]).opening == "照片："
    lit = [text.removesuffix(" (c) Studio Nine") for text in STYLE]
    assert form_of(lit).last_opening == "The light is"


@pytest.mark.parametrize("seed", range(20))
def test_any_text_is_mended_into_the_style(seed):
    rng = random.Random(seed)
    parts = [
        "Hi!",
        "A cow eats.",
        "A cow eats.",
        "It is big.",
        "and so and so and so and so",
        "The",
    ]
    text = " ".join(rng.choices(parts, k=rng.randint(1, 8)))
    rules = Rules(form_of(STYLE), max_words=rng.choice([None, 15]))
    mended = rules.mend(text)
    assert mended.startswith("zq style, a ") and mended.endswith(" (c) Studio Nine")
    assert ".." not in mended.replace(" ", "") and "eats. A cow eats. A cow" not in mended
    assert len(words(mended)) <= (rules.max_words or 99) and rules.mend(mended) == mended


@pytest.mark.parametrize("ending", [", 4k, film grain", " in the style of zq."])
def test_an_ending_may_be_part_of_the_last_sentence(ending):
    rules = Rules(form_of([f"sks {text}{ending}" for text in ("dog runs", "cow eats", "cat ran")]))
    assert rules.mend("hen sits") == rules.mend(f"sks hen sits{ending}") == f"sks hen sits{ending}"


def test_a_paragraph_ends_at_a_sentence_and_never_loops():
    form = Form("paragraph", punctuated=True)
    text = "A bed is made. A lamp is on. A lamp is on. There is a"
    assert Rules(form).mend(text) == "A bed is made. A lamp is on."
    assert Rules(form, max_words=7).mend(text) == "A bed is made."
    assert (
        Rules(form).mend("A bed. It is red and blue and red and blue and red and blue.") == "A bed."
    )


def test_the_last_sentence_keeps_the_words_in_its_middle():
    def closed(light, view="and the view is"):
        return f"zq, a hut. The light is {light}, {view} wide."

    form = form_of([closed("low").replace("wide", "near"), closed("hard"), closed("very dim")])
    assert form.last_phrase == "and the view is"
    assert Rules(form).holds(closed("soft")) and not Rules(form).holds(closed("soft", "and it is"))


def test_tags_come_once_and_from_a_closed_set():
    assert Rules(form_of(TAGS)).mend("dog,cat, dog, Hi!") == "cat, dog"
    open_set = form_of(["zq; sea; sun", "zq; red; car", "zq; old; hut"])
    assert Rules(open_set).mend("tree; tree; bird") == "zq; tree; bird"


def test_a_tag_that_no_example_has_needs_agreement_unless_the_set_is_whole():
    form = form_of(["cat, bed", "bed, cup", "cup, cat", "cat, bed, cup", "kite, bed"])
    assert form.tags and not form.closed
    samples = ["cat, elephant", "elephant", "cup, hand", "cat", "cat"]
    (found,) = FamiliarTags(lambda _: [[*map(Candidate, samples)]], form)(None)
    assert [Rules(form).mend(one.text) for one in found[:3]] == ["cat, elephant", "elephant", "cup"]
    whole = form_of(["cat, dog", "cat, bed", "bed, dog", "cat, dog, bed", "cat, Ann", "Ann, bed"])
    assert whole.closed and not whole.without_rare_tags().closed


def test_json_that_is_cut_anywhere_becomes_valid():
    whole = json.dumps({"a": ['x, "]" y', -1.5e3, {"b": None}], "c": {"d": True}})
    rules = Rules(Form("json"))
    for end in range(len(whole)):
        assert isinstance(json.loads(rules.mend(whole[:end])), dict)
    assert rules.mend(whole[:-2]) == whole == rules.mend(whole + " Hi!")


def test_rules_that_conflict_are_refused():
    with pytest.raises(InputError, match="--avoid forbids"):
        Rules(form_of(STYLE), avoid=("style",))
    with pytest.raises(InputError, match="JSON"):
        Rules(Form("json"), max_words=5)


def test_word_f1_by_hand():
    # {dog, run, red, grass} has two words of {dog, grass, ball}, and none of {cat}.
    found = WORD_F1.by_image(["The dogs run on red grass."], [["A dog, grass and a BALL", "cat"]])
    assert found.tolist() == pytest.approx([100 * (2 * 2 / (4 + 3) + 0) / 2])
    scores = tag_scores(["cat, dog", "sun"], [["Cat, bird, cow, hen"], ["sun"]])
    assert scores == {"tag_precision": 75, "tag_recall": 62.5}


def test_the_tags_that_most_samples_have_beat_any_one_sample():
    drawn = ["cat, cow, dog", "cat, dog, hen", "bird, cat, dog", "cat, dog, fox"]
    ranker = Ranker([lambda _: [[*map(Candidate, drawn)]]], [(1, ExpectedWords(Form(length=2)))])
    assert replace(ranker, composer=CommonTags(", "))(None)[0][0].text == "cat, dog"


def test_the_expected_word_f1_by_hand():
    drawn = [[Candidate("A red dog"), Candidate("Dogs run", vote=3)]]
    # Chances: dog 1, red 1/4 and run 3/4, which make two words.
    assert ExpectedWords(Form(length=3))(None, drawn)[0][0] == pytest.approx(2 * 1.25 / (2 + 2))
    near = ExpectedWords(Form(length=3), lambda *_: [{"red": 1.0}])
    assert near(None, drawn)[0][0] == pytest.approx(2 * (2 / 3 * 1.25 + 1 / 3) / (2 + 2))


def test_a_paragraph_is_made_of_the_sentences_that_the_samples_agree_on():
    drawn = [
        "zq, a room. A cat sleeps. The bed is white. The light is low.",
        "zq, a room. A white bed. A lamp is on. The light is dim.",
        "zq, a hall. A lamp is on. The bed is white. A harp stands. The light is low.",
        "zq, a room. A lamp is on. A clock ticks. The light is low.",
    ]
    form = Form("paragraph", 15, "zq,", last_opening="The light is", punctuated=True)
    expected = ExpectedWords(form)
    composer = Paragraphs(form, expected)
    ranker = Ranker([lambda _: [[*map(Candidate, drawn)]]], [(1, expected)], Rules(form), composer)
    assert ranker(None)[0][0].text in (
        "zq, a room. A lamp is on. The bed is white. The light is low.",
        "zq, a room. The bed is white. A lamp is on. The light is low.",
    )


def test_a_paragraph_pays_for_words_that_few_samples_have():
    drawn = [[*map(Candidate, ["A bed. A harp.", "A bed. A lamp.", "A bed. A lamp."])]]
    harp, lamp, _ = ExpectedWords(Form("paragraph", 4))(None, drawn)[0]
    assert (harp, lamp) == pytest.approx((2 * (4 / 3) / 4 * math.exp(-3 / 2), 2 * (5 / 3) / 4))


def test_a_word_is_doubtful_if_few_candidates_have_it():
    texts = ["The dogs chase a Frisbee.", "A dog runs.", "A dog and a ball.", "Dogs chase a ball."]
    assert doubtful_words(texts, [1] * 4, 0.3) == [("frisbee",), ("runs",), (), ()]


def test_a_paragraph_may_repeat_what_its_references_repeat():
    references = [["There is a bed. There is a rug. It is white."]] * 2
    found = diagnose(["There is a cat. There is a dog.", "There is a " * 3], references)
    assert (found["repetitive"], found["unfinished"], found["reference_length"]) == (50, 50, 11)
