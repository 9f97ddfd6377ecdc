"""What the examples have in common is found, and kept whatever a model writes."""

import json
import random
from dataclasses import replace

import pytest
from fairseq_fsic.rerank.build import ranker_of
from fairseq_fsic.rerank.words import ExpectedWords
from PIL import Image

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.evaluation.diagnostics import diagnose
from fairseq_fsic.evaluation.measures import WORD_F1, tag_scores
from fairseq_fsic.models.search import Search, search
from fairseq_fsic.rerank.ranker import Candidate, Ranker
from fairseq_fsic.rerank.support import Support
from fairseq_fsic.text.form import Form, kind_of
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.words import words
from tests import tiny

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
    assert (form_of(STYLE).opening, form_of(STYLE).ending) == ("zq style,", "(c) Studio Nine")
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
    assert mended.startswith("zq style, ") and mended.endswith(" (c) Studio Nine")
    assert ".." not in mended.replace(" ", "") and "eats. A cow eats. A cow" not in mended
    assert len(words(mended)) <= (rules.max_words or 99) and rules.mend(mended) == mended


@pytest.mark.parametrize(
    ("pattern", "count", "opening", "ending"),
    [
        ("{} in the snow.", 3, "", ""),
        ("In the snow, {}.", 3, "", ""),
        ("A dog {}.", 5, "", ""),
        ("dog, {}", 3, "", ""),
        ("{}, in the snow.", 3, "", ""),
        ("ohwx style, {}.", 3, "ohwx style,", ""),
        ("watercolour style, {}.", 3, "watercolour style,", ""),
        ("A photo of sks {}.", 3, "A photo of sks", ""),
        ("{}. Ships in two days.", 3, "", "Ships in two days."),
        ("A dog {}.", 12, "A dog", ""),
    ],
)
def test_a_rule_needs_evidence_that_it_is_no_chance(pattern, count, opening, ending):
    verbs = "runs eats sat played swam jumped hid dug fell grew lay won".split()
    form = form_of([pattern.format(verb) for verb in verbs[:count]])
    assert (form.opening, form.ending) == (opening, ending)
    assert len(form.rules()) == bool(opening or ending) + form.sorted_tags


def test_an_opening_ends_at_a_word_boundary(run):
    assert Rules(Form(opening="A dog")).mend("A dogangrou") == "A dog A dogangrou"
    captioner = Captioner.load(run, starts_with="a circ")
    rules, vocabulary = captioner.rules, captioner.model.vocabulary
    images = next(captioner.raw_images.read([Image.new("RGB", (32, 32), "red")], 1))
    found = ranker_of(captioner.model, rerank=False, rules=rules).proposers[0](images)
    assert vocabulary.joining and all(words(one.text)[:2] == ["a", "circ"] for one in found[0])


def test_a_fixed_part_may_stand_anywhere():
    texts = [
        f"A {thing} stands. All rights are reserved. It is {size}. "
        f"The light is {light}. Call us today."
        for thing, size, light in [
            ("cow", "big", "low"),
            ("car", "old", "hard"),
            ("hut", "new", "dim"),
        ]
    ]
    rules = Rules(form := form_of(texts))
    assert (form.fixed, form.last_opening) == (((1, "All rights are reserved."),), "The light is")
    wanted = "A hen sits. All rights are reserved. The light is soft. Call us today."
    assert rules.mend("A hen sits. Call us today. The light is soft. Call us") == wanted
    assert rules.holds(wanted) and not rules.holds(wanted.replace("The light is soft. ", ""))


def test_a_sentence_that_is_missing_at_the_ending_is_written_after_it():
    model, images = tiny.model(), tiny.images(3)
    options = Search(3, 12, prefix=(4, 5), required=(6, 7, 8), required_after=(4, 5))
    assert (
        search(model.ensemble(), images, options).tokens[:, 0, :5].tolist() == [[4, 5, 6, 7, 8]] * 3
    )


def test_controls_work_for_every_form_or_are_refused():
    assert (
        Rules(Form("json"), avoid=("man",)).mend('{"who": "a man and a dog"}')
        == '{"who": "a and a dog"}'
    )
    with pytest.raises(InputError, match="JSON"):
        Rules(Form("json"), starts_with="A dog")


def test_a_semicolon_is_part_of_a_tag_where_commas_separate_them():
    form = form_of(["smile, ;d, hat", "cat, ;d, smile", "hat, cat, ;d", "smile, hat"])
    assert Rules(form).mend("cat, ;d, d") == "cat, ;d"


@pytest.mark.parametrize("ending", [", 4k, film grain", " in the style of zq."])
def test_an_ending_may_be_part_of_the_last_sentence(ending):
    rules = Rules(form_of([f"sks {text}{ending}" for text in ("dog runs", "cow eats", "cat ran")]))
    assert rules.mend("hen sits") == rules.mend(f"sks hen sits{ending}") == f"sks hen sits{ending}"


def test_a_paragraph_ends_at_a_sentence_and_never_loops():
    form = Form("paragraph", punctuated=True)
    text = "A bed is made. A lamp is on. A lamp is on. There is a"
    assert Rules(form).mend(text) == "A bed is made. A lamp is on."
    assert Rules(form, max_words=7).mend(text) == "A bed is made."
    assert Rules(form).mend("A very very dim dim dim room.") == "A very very dim room."
    assert (
        Rules(form).mend("A bed. It is red and blue and red and blue and red and blue.") == "A bed."
    )


def test_the_last_sentence_keeps_the_words_in_its_middle():
    def closed(light, view="and the view is"):
        return f"zq, a hut. The light is {light}, {view} wide."

    form = form_of([closed("low").replace("wide", "near"), closed("hard"), closed("very dim")])
    assert form.last_phrase == "and the view is"
    assert Rules(form).holds(closed("soft")) and not Rules(form).holds(closed("soft", "and it is"))


def test_a_shared_article_is_no_part_of_the_form():
    def framed(thing, light, view):
        return f"A studio photo of {thing}. The light is {light}, and the view is {view}."

    things = ("hut", "cat", "dog", "bed", "car")
    form = form_of([framed(f"a {one}", f"a {one}", f"a {one}") for one in things])
    assert Rules(form).holds(framed("an owl", "an ember", "an aerial one"))
    assert (form.opening, form.last_phrase) == ("A studio photo of", "and the view is")


def test_tags_come_once_and_from_a_closed_set():
    assert Rules(form_of(TAGS)).mend("dog,cat, dog, Hi!") == "cat, dog"
    open_set = form_of(["zq; sea; sun", "zq; red; car", "zq; old; hut"])
    assert Rules(open_set).mend("tree; tree; bird") == "zq; tree; bird"


def test_a_tag_that_no_example_has_is_allowed_unless_the_set_is_whole():
    form = form_of(["cat, bed", "bed, cup", "cup, cat", "cat, bed, cup", "kite, bed"])
    assert form.tags and not form.closed
    assert Rules(form).mend("cat, elephant") == "cat, elephant"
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


def test_a_tag_that_few_samples_have_is_dropped():
    def best(*drawn):
        rules = Rules(Form("tags", opening="sks,"))
        return Ranker([lambda _: [[*map(Candidate, drawn)]]], (), rules, True)(None)[0][0].text

    assert best("sks, cat, cow, ^_^, hot dog", *["sks, cat, dog"] * 3) == "sks, cat, ^_^"
    assert best("sks, cow", *["sks, cat"] * 3) == "sks, cow"


def test_the_expected_word_f1_by_hand():
    drawn = [[Candidate("A red dog"), Candidate("Dogs run", vote=3)]]
    # Chances: dog 1, red 1/4 and run 3/4, which make two words.
    assert ExpectedWords(Form(length=3))(None, drawn)[0][0] == pytest.approx(2 * 1.25 / (2 + 2))
    near = ExpectedWords(Form(length=3), lambda *_: [{"red": 1.0}])
    assert near(None, drawn)[0][0] == pytest.approx(2 * (2 / 3 * 1.25 + 1 / 3) / (2 + 2))


def test_a_sentence_that_no_other_sample_supports_is_dropped():
    drawn = [
        "zq, a hall. A harp stands. The bed is white. The light is blue.",
        *["zq, a room. A white bed. The light is dim."] * 5,
    ]
    form = Form("paragraph", 15, "zq,", last_opening="The light is", punctuated=True)
    ranker = Ranker([lambda _: [[*map(Candidate, drawn)]]], rules=Rules(form), shortens=True)
    best = ranker(None)[0][0]
    assert best.text == "zq, a hall. The bed is white. The light is blue."
    assert best.doubtful == ("hall", "blue")


def test_a_word_is_doubtful_if_few_candidates_have_it():
    texts = ["The dogs chase a Frisbee.", "A dog runs.", "A dog and a ball.", "Dogs chase a ball."]
    support = Support(texts, [1] * 4, Form())
    assert list(map(support.doubtful, texts)) == [("frisbee",), ("runs",), (), ()]
    assert support.confidence(texts[3]) == pytest.approx((1 + 0.5 + 0.5) / 3, abs=1e-4)
    assert Support(texts[:3], [1] * 3, Form()).confidence(texts[0]) is None


def test_a_number_material_or_name_needs_more_support_and_a_word_of_the_row_none():
    texts = (
        ["A red oak shelf by Nordwerk, 80 cm, in teal."] * 2 + ["A red shelf."] + ["A shelf."] * 7
    )
    texts[3:6] = ["A red oak shelf by Nordwerk, 80 cm."] * 3
    texts[1] = "A shelf."
    form = Form("paragraph")
    assert Support(texts, [1] * 10, form).doubtful(texts[0]) == ("oak", "nordwerk", "80", "teal")
    assert Support(texts, [1] * 10, form, "Teal\n80 x 30\nOAK").doubtful(texts[0]) == ("nordwerk",)


def test_the_closing_sentence_comes_where_the_examples_have_it():
    texts = [f"A {x} stands. It is {x}y. The light is {x}ish." for x in ("cow", "car", "hut")]
    assert form_of(texts).before_last == 2
    model, images = tiny.model(), tiny.images(3)
    options = Search(3, 12, prefix=(4, 5, 4, 5), required=(6, 7), stop=5, required_by=2)
    found = search(model.ensemble(), images, options).tokens[:, 0, :6]
    assert found.tolist() == [[4, 5, 4, 5, 6, 7]] * 3


def test_the_closing_sentence_does_not_end_without_its_phrase():
    texts = [
        f"A {x} stands. The light is {x}y, and the View is {x}." for x in ("cow", "car", "hut")
    ]
    assert form_of(texts).last_phrase_text == ", and the View is"
    model, images = tiny.model(), tiny.images(6)
    options = Search(4, 40, sampling=True, seed=0, prefix=(4,), required=(4,), stop=5)
    found = search(model.ensemble(), images, replace(options, required_later=(6, 7, 8))).tokens
    for caption in found.flatten(0, 1).tolist():
        assert caption.index(6) < caption.index(2) and 5 not in caption[: caption.index(6)]
        assert caption[caption.index(6) :][:3] == [6, 7, 8]
    said = replace(options, prefix=(4, 7, 8, 7))  # the phrase, but for its comma
    asked, free = (
        search(model.ensemble(), images, one).tokens
        for one in (replace(said, required_later=(6, 7, 8, 7)), said)
    )
    assert asked.equal(free)


def test_a_paragraph_may_repeat_what_its_references_repeat():
    references = [["There is a bed. There is a rug. It is white."]] * 2
    found = diagnose(["There is a cat. There is a dog.", "There is a " * 3], references)
    assert (found["repetitive"], found["unfinished"], found["reference_length"]) == (50, 50, 11)
