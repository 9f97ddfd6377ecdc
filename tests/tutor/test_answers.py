"""Is a text a caption? These hold where a tutor gives no JSON, and inside a record's field."""

import pytest

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.form import Form, kind_of
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.words import sentences
from fairseq_fsic.tutor.answers import caption_in, check_language
from fairseq_fsic.tutor.asking import without_thought
from fairseq_fsic.tutor.chat import RefusedError
from fairseq_fsic.tutor.records import RecordFormat

LONG = "A red circle lies on the left of a black background, and a small blue square is above it."
ENGLISH = ["A red kettle is on a gas stove.", "Two bicycles lean against a wall.", LONG]
GERMAN = ["Ein Kessel steht auf dem Herd.", "Zwei Räder lehnen an der Wand.", "Der Hund schläft."]
CAT = "A grey cat sleeps on a blue sofa."


def read(answer, examples=ENGLISH, form=None):
    text = caption_in(without_thought(answer), Rules(form or Form()), examples)
    check_language(text, examples, "")
    return text


@pytest.mark.parametrize(
    "answer",
    [
        'A sign says "I cannot help".',
        "Here is where the river meets the sea: a wide delta.",
        "Sure-footed goats climb a cliff.",
        "Unable to fly, a young gull waits on a rock.",
        "No image remains on the faded billboard.",
        "A poster of the film I Am Legend hangs in a photo studio.",
        "Title page of an old Bible.",
        "Route 66: a diner at dusk.",
        "Notre-Dame de Paris at night, seen from the Pont de la Tournelle.",
        "A price tag of 1000000000000 dollars.",
        "A shop sign with the word 寿司 above a door.",
        "Sorry! board game on a table.",
        "I see a messy bedroom.",
        "I can see a bed and a picture on the wall.",
        "A view of St. Paul's.",
        "1. A mass in the liver. 2. A cyst beside it.",
    ],
)
def test_a_caption_that_looks_like_chat_stays_whole(answer):
    assert read(answer) == answer


@pytest.mark.parametrize(
    "answer",
    [
        f"Certainly! {CAT}",
        f"Here is a caption in your style: {CAT}",
        f"```\n{CAT}\n```",
        f"```text\n{CAT}\n```",
        f"Alt text: {CAT}",
        f"Bildunterschrift: {CAT}",
        f"**Caption**: *{CAT}*",
        f'Caption: "{CAT}"',
        f"«{CAT}»",
        f"- {CAT}",
        f"Assistant: {CAT}",
        f"{CAT} Let me know if you want more.",
        f"<reasoning>A cat.</reasoning>{CAT}<|eot_id|>",
        f"[THINK]A cat.[/THINK]{CAT}</s>",
        f"<|channel|>analysis<|message|>A cat.<|end|><|channel|>final<|message|>{CAT}",
        f"<response>{CAT}</response>",
    ],
)
def test_what_stands_around_a_caption_goes(answer):
    assert read(answer) == CAT


@pytest.mark.parametrize(
    "answer",
    [
        "I'm sorry, but I can't help with that.",
        "I cannot identify people in images.",
        "Unfortunately, I am unable to view images.",
        "I'm not able to do that.",
        "I won't describe this.",
        "Sorry, this content is not something I can caption.",
        "As a text-only model, I have no way to see pictures.",
        "It seems that no image was attached.",
        "It looks like you forgot to attach the image.",
        "This image cannot be described due to content restrictions.",
        "Désolé, je ne peux pas décrire cette image.",
        "Lo siento, no puedo ayudar con eso.",
        "Извините, я не могу описать это изображение.",
        "Tyvärr kan jag inte beskriva bilden.",
        "N/A",
        "No caption available",
        "[Image omitted]",
        "That's not something I can help with.",
        "Could you re-upload the picture?",
        f"Here you go: {CAT}",
        f"{CAT} Do you want a shorter one?",
        "<think>It may be a dog",
        " ... ",
        "a dog and " * 6,
        "cat cat cat cat cat cat",
        "Eine graue Katze schläft auf einem blauen Sofa.",
        f"{CAT}\n\nNote: the colours may differ.",
        f"1. {CAT}\n2. A cat on a couch.",
        '{"description": "A cat."}',
        LONG,
        "word " * 12000,
    ],
    ids=lambda answer: answer[:40],
)
def test_it_is_no_caption(answer):
    with pytest.raises(InputError):
        read(answer)


def test_the_examples_decide_the_language_and_what_a_caption_may_have():
    with pytest.raises(InputError, match="another language"):
        read(CAT, GERMAN)
    with pytest.raises(RefusedError):
        read("Leider kann ich dieses Bild nicht beschreiben.", GERMAN)
    post = "I'm in love with this sofa. Are you?"
    assert read(post, ["Our new mugs are here. Do you like them?", "We made a bowl."]) == post
    labelled = [f"**Title:** {text}" for text in ENGLISH]
    assert read(f"**Title:** {CAT}", labelled) == f"**Title:** {CAT}"
    assert read(f'"{CAT}"', [f'"{text}"' for text in ENGLISH]) == f'"{CAT}"'


@pytest.mark.parametrize(
    "answer", ["1. Tree\n2) Dog\n* #sky.", "**Keywords:** Tree; dog; sky", "['tree', 'dog', 'sky']"]
)
def test_a_list_has_only_its_tags(answer):
    assert read(answer, ["cat, sofa", "sky, sea"], Form("tags")) == "tree, dog, sky"


@pytest.mark.parametrize(
    ("examples", "form", "answer"),
    [
        (["cat, sofa", "sky, sea"], Form("tags"), "sorry\ni can't help with that"),
        (ENGLISH, Form(opening="ohwx style,"), "ohwx style, I'm sorry, I can't help with that."),
        (["一只狗在草地上跑。", "两个孩子在玩。"], Form(), "很抱歉，这张图片无法描述。"),
    ],
)
def test_a_refusal_in_the_examples_form_is_no_caption(examples, form, answer):
    with pytest.raises(RefusedError):
        read(answer, examples, form)


def test_a_person_who_reuses_captions_may_get_one_of_theirs():
    assert read(LONG, [*ENGLISH, *ENGLISH[:2]]) == LONG


def test_an_abbreviation_ends_no_sentence():
    views = ["A view of St. Paul's.", "Mt. Fuji at dawn.", "Dr. Smith's house on Main St. in May."]
    assert [len(sentences(text)) for text in views] == [1] * 3 and kind_of(views) == "sentence"


@pytest.mark.parametrize(
    ("form", "answer", "caption"),
    [
        (Form(opening="ohwx style,"), "Here is the caption:\nA dog.", "ohwx style, A dog."),
        (Form(opening="ohwx style,"), "OHWX Style: a dog.", "ohwx style, a dog."),
        (Form("json"), '```json\n{"a": 1}\n```', '{"a": 1}'),
        (Form("tags", sorted_tags=True), "tree, dog, tree", "dog, tree"),
    ],
)
def test_a_caption_gets_the_examples_form(form, answer, caption):
    assert read(answer, form=form) == caption


@pytest.mark.parametrize(
    ("answer", "texts"),
    [
        ('{"caption": "A cat.", "cannot": false}', {"": "A cat."}),
        ('Sure:\n```json\n{"caption": "A cat."}\n```', {"": "A cat."}),
        ('In the form {caption}: {"caption": "A cat."}', {"": "A cat."}),
        ('{"Caption": "A cat.", "cannot": "false"}', {"": "A cat."}),
        ('{"caption": 5}', None),
        ('{"caption": null}', None),
        ('{"text": "A cat."}', None),
        ('{"caption": "A c', None),
        ("{" * 50000, None),
        ("A cat.", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_a_record_with_the_right_keys_and_types_is_read(answer, texts):
    assert RecordFormat({"": Form()}, {"": ENGLISH}).read(answer) == texts


def test_a_record_has_a_place_to_say_that_it_cannot():
    with pytest.raises(RefusedError):
        RecordFormat({"": Form()}, {"": ENGLISH}).read('{"caption": "Nein.", "cannot": true}')
