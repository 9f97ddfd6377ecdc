"""What is written must be supported by the other candidates and by the image."""

import math
from functools import partial
from itertools import combinations

import pytest
import torch

from fairseq_fsic.rerank import scorers
from fairseq_fsic.rerank.likeness import Likeness
from fairseq_fsic.rerank.openings import best_openings, telling_starts
from fairseq_fsic.rerank.ranker import Candidate, Ranker
from fairseq_fsic.rerank.support import Support
from fairseq_fsic.rerank.writer import Writer
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.shape import Shape
from fairseq_fsic.text.symbols import BOS
from tests import tiny
from tests.forms.test_form import form_of


def ranked(texts, form, likeness=None, **more):
    """`likeness` gives each word's, and any other word has none."""
    seen = {}
    if likeness is not None:
        # Against the direction (1, 0, 0, 0), a vector's likeness is twice its first value.
        def embed(phrases):
            return torch.tensor([[likeness.get(one, 0) / 2, 0, 0, 0] for one in phrases])

        seen = {"likeness": Likeness(embed), "directions": lambda _: torch.eye(4)[:1]}
    ranker = Ranker(Rules(form), **seen, **more)
    return ranker(
        None, [[one if isinstance(one, Candidate) else Candidate(one) for one in texts]], [""]
    )[0]


def test_a_word_that_the_image_supports_wins():
    found = ranked(
        ["The cat runs", "A dog runs"],
        Form(),
        {"dog": 3, "cat": -1},
        scorers=[(1, scorers.grounding)],
    )
    assert [one.text for one in found] == ["A dog runs", "The cat runs"]
    assert [one.verdict for one in found] == pytest.approx([(2.5 - 0.5) / 10, (-1.5 - 0.5) / 10])


def test_agreement_is_the_mean_word_f1_with_the_others():
    drawn = [[Candidate("A red dog"), Candidate("Dogs run"), Candidate("The cat")]]
    assert scorers.shared_words(None, drawn)[0] == pytest.approx([0.25, 0.25, 0])


def test_a_caption_in_the_examples_shape_beats_a_better_one_without():
    form = form_of(["Red Kite Over Dunes", "Old Tram", "Boats In Harbour"])
    found = ranked(["a dog", "Some Cat"], form, {"dog": 9}, scorers=[(1, scorers.grounding)])
    assert found[0].text == "Some Cat"


def test_a_tag_of_the_examples_does_not_leak_into_an_image_that_lacks_it():
    drawn = [
        "sks, backpack, cat",
        "sks, backpack, cat, sofa",
        "sks, backpack, sofa",
        "sks, backpack, cat, owl",
    ]
    likeness = {"cat": 3, "sofa": 2, "owl": 4, "backpack": -0.5}
    found = ranked(drawn, Form("tags", opening="sks,"), likeness, composes=True, agreement=1.0)
    assert found[0].text == "sks, cat, sofa"


def test_a_sentence_that_nothing_supports_is_not_written():
    examples = [
        f"zq, a {x}. It is {x}y. The light is {x}ish." for x in ("cow", "car", "hut", "bed", "van")
    ]
    drawn = ["zq, a room. A harp stands. The light is dim."]
    drawn += ["zq, a room. White bed. The light is dim."] * 4
    likeness = {"room": 2, "white": 1, "bed": 3, "harp": 0, "dim": 1}
    found = ranked(drawn, form_of(examples), likeness, composes=True)
    assert found[0].text == "zq, a room. White bed. The light is dim."
    assert not any("harp" in one.text for one in found)


ENDS_ON_LIGHT = [f"zq, a {x}. The light is {x}ish." for x in ("cow", "car", "hut", "bed", "van")]


def test_a_closing_sentence_comes_once():
    drawn = ["zq, a room. The light is dim. The light is warm."] * 4
    found = ranked(drawn, form_of(ENDS_ON_LIGHT), {"room": 2, "dim": 3, "warm": 3}, composes=True)
    assert found[0].text == "zq, a room. The light is warm."


@pytest.mark.parametrize("seen", ["dim", "sunny"])
def test_the_image_can_overrule_the_commoner_closing_sentence(seen):
    drawn = ["zq, a room. The light is dim."] * 3 + ["zq, a room. The light is sunny."]
    likeness = {f"the light is {seen}.": 1}
    found = ranked(drawn, form_of(ENDS_ON_LIGHT), likeness, composes=True)
    assert found[0].text == f"zq, a room. The light is {seen}."


def test_the_image_has_a_say_in_the_opening():
    chances = torch.tensor([[0.1, 0.8], [0.1, 0.8], [0.1, 0.8], [1e-30, 0.9]]).log()
    likenesses = torch.tensor([[0.0, 0], [0.4, -0.4], [1, -1], [3, -3]])
    assert best_openings(chances, likenesses).tolist() == [1, 1, 0, 0]


def test_each_image_is_captioned_from_the_opening_that_its_model_finds_likeliest():
    model, images = tiny.model(dtype=torch.float32).eval(), tiny.images(8, torch.float32)
    images = images._replace(features=20 * images.features)

    def chance(image, opening):
        tokens = model.vocabulary.encode(opening)
        ensemble = model.ensemble()
        state, total = ensemble.begin(image), 0
        for read, written in zip([BOS, *tokens], tokens, strict=False):
            log_probs, state = ensemble(torch.tensor([[read]]), state)
            total += float(log_probs[0, 0, written])
        return total

    def likeliest(choices):
        return [max(choices, key=partial(chance, image)) for image in images.split(1)]

    pairs = combinations([f"w{token} w6" for token in range(4, tiny.VOCABULARY)], 2)
    choices = next(pair for pair in pairs if len(set(likeliest(pair))) == 2)
    rules = {"": Rules(Form(shape=Shape(openings=dict.fromkeys(choices, 3))))}
    found, wanted = Writer(model, rerank=False, rules=rules)(images), likeliest(choices)
    assert [rules[""].form.shape.opening_of(own[""][0].text) for own in found] == wanted


def test_doubt_and_confidence_by_hand():
    texts = ["The dogs chase a Frisbee.", "A dog runs.", "A dog and a ball.", "Dogs chase a ball."]
    likeness = {"dogs": 3, "dog": 3, "ball": 1, "chase": 0.5, "frisbee": 0.5, "runs": 2}
    support = Support(texts, [1] * 4, Rules(), "", likeness)
    assert list(map(support.doubtful, texts)) == [("frisbee",), (), (), ()]
    evidence = [3 + 3 * 1, 0.5 + 3 * 0.5, 1 + 3 * 0.5]
    wanted = sum(1 / (1 + math.exp(-0.7 * (one - 1))) for one in evidence) / 3
    assert support.confidence(texts[3]) == pytest.approx(wanted, abs=1e-4)
    assert Support(texts[:3], [1] * 3, Rules()).confidence(texts[0]) is None


def test_a_number_material_or_name_needs_more_support_and_a_word_of_the_row_none():
    texts = ["A red oak shelf by Nordwerk, 80 cm, in teal.", "A red shelf."]
    texts += ["A red oak shelf by Nordwerk, 80 cm."] * 3 + ["A shelf."] * 5
    assert Support(texts, [1] * 10, Rules()).doubtful(texts[0]) == ("oak", "nordwerk", "80", "teal")
    known = Support(texts, [1] * 10, Rules(), "Teal\n80 x 30\nOAK")
    assert known.doubtful(texts[0]) == ("nordwerk",)


def test_an_opening_is_read_only_until_it_differs_from_all_the_others():
    openings = [[1, 2, 3], [4, 5, 6, 7], [4, 8, 9], [4, 5]]
    assert telling_starts(openings) == [[1], [4, 5, 6], [4, 8], [4, 5]]
