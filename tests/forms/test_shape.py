"""Telling whether a caption has the shape of the examples."""

import pytest

from tests.forms.test_form import form_of

THINGS = [
    "red kite over dunes",
    "old tram on bridge",
    "boats in harbour",
    "hen by fence",
    "bread on board",
    "hut in deep snow",
]


def in_style(pattern, change=str):
    return [pattern.format(change(thing), i=i + 2) for i, thing in enumerate(THINGS)]


@pytest.mark.parametrize(
    ("examples", "good", "bad"),
    [
        (
            in_style("{}", str.title),
            "Grey Cat On Sofa",
            ["Grey cat on sofa", "A Cat On The Sofa", "Grey Cat."],
        ),
        (in_style("{}.", str.upper), "CAT ON SOFA.", ["Cat on sofa.", "CAT ON SOFA"]),
        (
            in_style("<{}> ({i})"),
            "<cat on sofa> (14)",
            ["<cat on sofa>", "<cat on sofa> (two)", "cat (3)"],
        ),
        (
            in_style("We saw {i} of them: {}"),
            "We saw 9 of them: cats",
            ["We saw two of them: cats", "Two cats"],
        ),
        (in_style("grey {}"), "grey colourful cat", ["grey colorful cat"]),
    ],
)
def test_a_caption_has_a_fault_for_what_no_example_has(examples, good, bad):
    form = form_of(examples)
    assert not any(map(form.faults, [*examples, good]))
    assert all(map(form.faults, bad))


def test_two_examples_are_too_few_to_tell():
    assert not form_of(["Red Kite", "Old Tram"]).faults("anything, at all!")


def test_a_few_openings_are_found_with_their_counts():
    starts = ["Ink drawing of", "Oil study of"] * 2 + ["Ink drawing of"] * 2
    assert not form_of(
        [f"{start} {thing}" for start, thing in zip(starts, THINGS, strict=True)]
    ).shape.openings
    starts = ["Indoors:", "Outdoors:"] * 2 + ["Outdoors:"] * 2
    form = form_of([f"{start} {thing}" for start, thing in zip(starts, THINGS, strict=True)])
    assert form.shape.openings == {"Indoors:": 2, "Outdoors:": 4}
    assert form.faults("Kitchen: cat on sofa") and not form.faults("Indoors: cat on sofa")


@pytest.mark.parametrize(
    ("spell", "wanted"),
    [
        (lambda tags: " // " + " + ".join(tags), "a cat // sofa + tabby cat"),
        (
            lambda tags: ". " + " ".join(f"#{tag.replace(' ', '')}" for tag in tags),
            "a cat. #sofa #tabbycat",
        ),
        (lambda tags: f" [{', '.join(tags)}]", "a cat [sofa, tabby cat]"),
        (lambda tags: f". Keywords: {', '.join(tags)}.", "a cat. Keywords: sofa, tabby cat."),
        (lambda tags: " - " + "; ".join(tags).upper(), "a cat - SOFA; TABBY CAT"),
    ],
)
def test_a_list_at_the_end_is_learned_plainly_and_written_as_the_examples_spell_it(spell, wanted):
    lists = [
        ["kite", "sand"],
        ["tram", "stone arch", "sky"],
        ["boat"],
        ["hen", "post"],
        ["loaf", "knife"],
        ["hut", "snow"],
    ]
    examples = [f"a {thing}{spell(tags)}" for thing, tags in zip(THINGS, lists, strict=True)]
    form = form_of(examples)
    assert form.tail.plain(examples[0]).endswith("\nTags: kite, sand")
    head = form.tail.split(examples[0])[0].replace(THINGS[0], "cat")
    assert form.tail.join(head, ["sofa", "tabby cat"]) == wanted
    assert not form.faults(wanted) and form.faults(head)


@pytest.mark.parametrize(("lead", "separator"), [(" | ", "; "), ("! #", " #")])
@pytest.mark.parametrize("least", [1, 2])
def test_a_list_is_found_whole_however_short_the_shortest_is(lead, separator, least):
    lists = [["kite", "sand", "sky"], ["tram", "arch", "road"], ["hen", "post"][:least]] * 2
    examples = [
        f"a {thing}{lead}{separator.join(tags)}" for thing, tags in zip(THINGS, lists, strict=True)
    ]
    tail = form_of(examples).tail
    assert [tail.split(text)[1] for text in examples] == lists
    assert [tail.join(*tail.split(text)) for text in examples] == examples
