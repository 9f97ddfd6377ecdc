"""What the examples have in common is found, and kept whatever a model writes."""

import json
import random

import pytest
from PIL import Image

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.evaluation.diagnostics import diagnose
from fairseq_fsic.evaluation.measures import WORD_F1, tag_scores
from fairseq_fsic.text.form import Form, kind_of
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.words import words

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
    mended = rules.shortened(rules.formed(text))
    assert mended.startswith("zq style, ") and mended.endswith(" (c) Studio Nine")
    assert ".." not in mended.replace(" ", "") and "eats. A cow eats. A cow" not in mended
    assert bool(rules.broken(mended)) == (len(words(mended)) > (rules.max_words or 99))
    assert rules.formed(mended) == mended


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
    assert Rules(Form(opening="A dog")).formed("A dogangrou") == "A dog A dogangrou"
    captioner = Captioner.load(run, starts_with="a circ", rerank=False)
    (found,) = captioner.candidates(Image.new("RGB", (32, 32), "red"), 4)
    assert len(found) == 4 and all(words(one.text)[:2] == ["a", "circ"] for one in found)


def test_no_limit_cuts_a_sentence_or_takes_a_word_out_of_it():
    text = "A man rides a horse past a rider, who wears a black hat."
    for rules in (Rules(avoid=("man",)), Rules(max_words=10), Rules(max_chars=30)):
        assert rules.shortened(rules.formed(text)) == text and rules.broken(text)
    assert not Rules(avoid=("man",)).broken("A woman rides.")
    assert Rules(Form("json"), avoid=("man",)).broken('{"who": "a man and a dog"}')
    with pytest.raises(InputError, match="JSON"):
        Rules(Form("json"), starts_with="A dog")


@pytest.mark.parametrize("limit", [{"max_words": 4}, {"max_chars": 22}, {"avoid": "circle,a"}])
def test_a_model_is_asked_again_for_a_caption_within_the_limits(run, scenes, limit):
    images, captioner = sorted((scenes / "images").glob("test-*")), Captioner.load(run, **limit)
    rules, free = captioner.rules[""], Captioner.load(run).caption(images)
    assert any(map(rules.broken, free))
    for found in captioner.stream(images):
        if isinstance(found, InputError):
            assert "within your limits" in str(found)
        else:
            assert not rules.broken(found[0].text)


def test_an_abbreviation_ends_no_sentence():
    texts = ["A view of St. Paul's.", "Dr. Lee in a U.S. Army coat.", "Mt. Fuji at 5 a.m. in May."]
    assert kind_of(texts) == "sentence"


def test_a_semicolon_is_part_of_a_tag_where_commas_separate_them():
    form = form_of(["smile, ;d, hat", "cat, ;d, smile", "hat, cat, ;d", "smile, hat"])
    assert Rules(form).formed("cat, ;d, d") == "cat, ;d, d"


@pytest.mark.parametrize("ending", [", 4k, film grain", " in the style of zq."])
def test_an_ending_may_be_part_of_the_last_sentence(ending):
    rules = Rules(form_of([f"sks {text}{ending}" for text in ("dog runs", "cow eats", "cat ran")]))
    assert (
        rules.formed("hen sits") == rules.formed(f"sks hen sits{ending}") == f"sks hen sits{ending}"
    )


def test_a_paragraph_ends_at_a_sentence_and_never_loops():
    form = Form("paragraph", punctuated=True)
    text = Rules(form).formed("A bed is made. A lamp is on. A lamp is on. There is a")
    assert text == "A bed is made. A lamp is on."
    assert Rules(form, max_words=7).shortened(text) == "A bed is made."
    assert Rules(form, avoid=("lamp",)).shortened(text) == "A bed is made."
    loop = "A bed. It is red and blue and red and blue and red and blue."
    assert Rules(form).formed(loop) == "A bed."


def test_a_shared_article_is_no_part_of_the_form():
    def framed(thing, light, view):
        return f"A studio photo of {thing}. The light is {light}, and the view is {view}."

    things = ("hut", "cat", "dog", "bed", "car")
    form = form_of([framed(f"a {one}", f"a {one}", f"a {one}") for one in things])
    assert form.opening == "A studio photo of"
    assert not form.faults(framed("an owl", "an ember", "an aerial one"))
    assert form.faults("A studio photo of an owl. The light is soft, and it is wide.")


def test_tags_come_once_and_from_a_closed_set():
    closed = Rules(form_of(TAGS))
    assert "'Hi!'" in closed.broken(text := closed.formed("dog,cat, dog, Hi!"))
    assert closed.shortened(text) == "cat, dog"
    open_set = form_of(["zq; sea; sun", "zq; red; car", "zq; old; hut"])
    assert Rules(open_set).formed("tree; tree; bird") == "zq; tree; bird"


def test_a_tag_that_no_example_has_is_allowed_unless_the_set_is_whole():
    form = form_of(["cat, bed", "bed, cup", "cup, cat", "cat, bed, cup", "kite, bed"])
    assert form.tags and not form.closed
    assert Rules(form).formed("cat, elephant") == "cat, elephant"
    whole = form_of(["cat, dog", "cat, bed", "bed, dog", "cat, dog, bed", "cat, Ann", "Ann, bed"])
    assert whole.closed and not whole.without_rare_words().closed


def test_json_that_is_cut_anywhere_becomes_valid():
    whole = json.dumps({"a": ['x, "]" y', -1.5e3, {"b": None}], "c": {"d": True}})
    rules = Rules(Form("json"))
    for end in range(1, len(whole)):
        assert isinstance(json.loads(rules.formed(whole[:end])), dict | list)
    assert rules.formed(whole[:-2]) == whole == rules.formed(whole + " Hi!")


def test_json_needs_the_keys_of_the_examples():
    form = form_of(['{"kind": "mug", "colour": "red"}', '{"kind": "cup"}'])
    texts = [
        '{"kind": "hat"}',
        '{"colour": "x", "kind": "y"}',
        '{"colour": "x"}',
        '{"kind": 1, "size": 2}',
    ]
    assert list(map(form.faults, texts)) == [0, 0, 1, 1]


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


def test_a_paragraph_may_repeat_what_its_references_repeat():
    references = [["There is a bed. There is a rug. It is white."]] * 2
    found = diagnose(["There is a cat. There is a dog.", "There is a " * 3], references)
    assert (found["repetitive"], found["unfinished"], found["reference_length"]) == (50, 50, 11)
