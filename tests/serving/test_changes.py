"""Changes of a phrase or a tag in many captions give what the person meant."""

import pytest

from fairseq_fsic import InputError
from fairseq_fsic.text.changes import TagStyle, replacing_text, retagging
from fairseq_fsic.text.phrases import overused_phrases

SORTED = TagStyle.of([], ["ant, cat, dog", "bee, dog, elk", "ant, fox"])
TRIGGERED = TagStyle.of([], ["ohwx, ant, cat", "ohwx, bee, dog, elk", "ohwx, ant, fox"])
SEMICOLONS = TagStyle.of(["a, b"], ["tree; dog", "sky; cat; bird"])


@pytest.mark.parametrize(
    ("find", "by", "match", "case", "before", "after"),
    [
        ("man", "boy", "words", False, "Man, woman and man.", "Boy, woman and boy."),
        ("man", r"\1", "text", True, "Man, woman", r"Man, wo\1"),
        (r"(\d+) cm", r"\1cm", "pattern", False, "12 cm", "12cm"),
        ("猫", "犬", "words", False, "黒い猫です", "黒い犬です"),
        ("cafe\u0301", "bar", "words", False, "A café.", "A bar."),
        ("man's", "boy's", "words", False, "A man’s hat", "A boy's hat"),
        ("wo", "", "text", False, "A woman, here.", "A man, here."),
    ],
)
def test_a_word_is_replaced(find, by, match, case, before, after):
    assert replacing_text(find, by, match, case)(before) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("It is easy to install.", "It is."),
        ("A shelf, easy to install.", "A shelf."),
        ("A shelf, easy to install", "A shelf"),
        ("A shelf, easy to install, in oak.", "A shelf, in oak."),
        ("A shelf – easy to install.", "A shelf."),
        ("A shelf (easy to install) in oak.", "A shelf in oak."),
        ("It is light and easy to install.", "It is light."),
        ("Easy to install and light.", "Light."),
        ("Easy to install, it holds books.", "It holds books."),
        ("A shelf. Easy to install. It holds books.", "A shelf. It holds books."),
        ("A shelf. Easy to install.", "A shelf."),
        ("shelf, easy to install, oak", "shelf, oak"),
        ("A shelf , in  oak.", "A shelf , in  oak."),
    ],
)
def test_a_deleted_phrase_takes_its_punctuation_with_it(before, after):
    assert replacing_text("easy to install", "", "words", False)(before) == after


def test_a_pattern_that_is_wrong_or_endless_is_refused():
    with pytest.raises(InputError, match="not valid"):
        replacing_text("(", "", "pattern", False)
    with pytest.raises(InputError, match="too long"):
        replacing_text("(a|a)+b", "", "pattern", False)("a" * 60 + "c b")


@pytest.mark.parametrize(
    ("remove", "add", "style", "before", "after"),
    [
        ("", "cat", TagStyle(), "dog, ;d", "dog, ;d, cat"),
        ("", "cat", TagStyle(), "", "cat"),
        ("", "person, photo", TagStyle(), "Person, tree", "Person, tree, photo"),
        ("dog", "", TagStyle(), "hot dog, dog", "hot dog"),
        ("dog", "", TagStyle(), "Dog, tree", "tree"),
        ("dog", "", TagStyle(), "dog", ""),
        ("cow", "ox", TagStyle(), "dog,tree", "dog,tree"),
        ("dog", "cat", SEMICOLONS, "dog; tree; cat", "tree; cat"),
        ("", "person, photo", SEMICOLONS, "tree", "tree; person; photo"),
        ("", "cow", SORTED, "ant, dog", "ant, cow, dog"),
        ("ant", "wasp", SORTED, "ant, dog", "dog, wasp"),
        ("", "bat", TRIGGERED, "ohwx, ant, dog", "ohwx, ant, bat, dog"),
        ("ohwx", "zwx", TRIGGERED, "ohwx, ant, dog", "zwx, ant, dog"),
    ],
)
def test_tags_are_changed_in_the_persons_style(remove, add, style, before, after):
    assert retagging(remove, add, style)(before) == after


def test_a_trigger_word_goes_first_and_only_once():
    change = retagging("", "ohwx", SORTED, first=True)
    assert [change(tags) for tags in ("ant, dog", "ant, ohwx, dog")] == ["ohwx, ant, dog"] * 2


def test_a_phrase_is_pointed_out_only_if_the_person_seldom_writes_it():
    drafts = [f"Solid oak shelf {i}, easy to install." for i in range(6)]
    drafts += [f"Solid oak desk {i}." for i in range(6)]
    own = [f"Solid oak shelf number {i}." for i in range(8)] + ["Solid oak desk."] * 4
    assert overused_phrases(drafts, own) == [("easy to install", 0.5)]
