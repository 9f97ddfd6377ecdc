"""Replies as servers and models give them. Each folder of `cases` has them by the image's name.

A text is the message's content, a list is the first answer, the second and so on, and `status` and
`body` are a whole response. "*" is for any other request.
"""

import json
import random
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from fairseq_fsic.tutor.chat import image_part
from tests.commands import fsic
from tests.project.folders import rows_of
from tests.tutor.mock import images_in, is_probe, raw, record, tutor_server
from tests.tutor.shop import LEARN, drafts, remarks

CASES = Path(__file__).with_name("cases")
CAT, TAGS = "A grey cat sleeps on a blue sofa.", "indoors, people, night"
AS_SENT, EITHER = "as it was sent", "the caption or a remark"
# What each image gets, by the first letter of its name. Any other gets the remark at the end.
RIGHT = {
    "a-series-is-filtered": ({"ac": CAT}, "content safety"),
    "broken-off-answers": ({"abc": CAT}, "the tutor"),
    "captions-taken-for-chat": ({"abc": AS_SENT}, ""),
    "chat-around-the-caption": ({"a": CAT, "bcdefghijklm": EITHER}, ""),
    "choice-without-message": ({"acd": CAT}, "refused"),
    "content-as-a-list": ({"abc": CAT}, ""),
    "empty-answer-is-kept": ({"a": CAT}, "empty"),
    "error-with-status-200": ({"ab": CAT}, " answered 4"),
    "loops-and-other-scripts": ({"abcde": CAT}, ""),
    "model-markers": ({"abcdefg": CAT}, ""),
    "one-flagged-image": ({"acd": CAT}, "flagged for violence"),
    "refusals": ({"a": CAT}, "the tutor"),
    "tags-as-models-list-them": ({"abcdef": TAGS}, ""),
    "trigger-word-twice": ({"abcd": "ohwx style, a grey cat on a sofa."}, ""),
}


@contextmanager
def replaying(case, schemas=True):
    """With `schemas`, each text is put into the record, as a grammar forces a model to."""
    replies = json.loads((CASES / case / "replies.json").read_text("utf-8"))
    shutil.copy(CASES / case / "pairs.csv", ".")
    Path("photos").mkdir()
    names, asked = {}, Counter()
    for name in {row["image"] for row in rows_of(Path("pairs.csv"))} | replies.keys() - {"*"}:
        Image.frombytes("RGB", (8, 8), random.Random(name).randbytes(192)).save(f"photos/{name}")
        names[image_part(f"photos/{name}")["image_url"]["url"]] = name

    def written(body, content):
        if isinstance(content, list):
            return [p | {"text": record(body, p["text"])} if "text" in p else p for p in content]
        return content and record(body, content)

    def answer(body):
        name = "*" if is_probe(body) else names[images_in(body)[-1]]
        said = replies.get(name, replies["*"])
        if isinstance(said, list):
            said = said[min(asked[name], len(said) - 1)]
            asked[name] += 1
        said = {"content": said} if isinstance(said, str) else said
        if "body" in said:
            return said.get("status", 200), said["body"]
        return raw(body, written(body, said["content"]), said.get("finish_reason", "stop"))

    with tutor_server(answer, schemas=schemas) as (flags, _):
        yield flags, replies


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("schemas", [True, False], ids=["records", "plain"])
@pytest.mark.parametrize("case", sorted(one.name for one in CASES.iterdir()))
def test_only_captions_become_drafts(case, schemas):
    with replaying(case, schemas) as (flags, replies):
        fsic(*LEARN, *flags)
    (captions, cause), written, failed = RIGHT[case], drafts(), remarks()
    for name in replies.keys() - {"*"}:
        right = next((text for letters, text in captions.items() if name[0] in letters), None)
        if right == EITHER:
            right = CAT if name in written else None
        assert written.get(name) == (replies[name] if right == AS_SENT else right), name
        assert right or (failed[name] and cause in failed[name]), name


def test_an_empty_answer_is_asked_for_again_by_a_repeat():
    with replaying("empty-answer-is-kept") as (flags, _):
        fsic(*LEARN, *flags)
        fsic(*LEARN, *flags)
    assert drafts()["b.png"] == CAT and not remarks()


def test_an_error_with_status_200_is_told_in_the_servers_words():
    with replaying("error-with-status-200") as (flags, _):
        fsic(*LEARN, *flags)
    assert "No endpoint takes this image size" in remarks()["c.png"]
    assert "the model is rate-limited upstream" in remarks()["d.png"]


@pytest.mark.parametrize("case", ["refusals", "chat-around-the-caption"])
def test_text_outside_the_record_is_no_caption_whatever_it_says(case, monkeypatch):
    def only_good_ones(body, text, record=record):
        return record(body, text) if text in (CAT, "A red kettle on a gas stove.") else text

    monkeypatch.setitem(globals(), "record", only_good_ones)
    with replaying(case) as (flags, replies):
        fsic(*LEARN, *flags)
    records = {"a.png": CAT} | ({} if case == "refusals" else {"j.png": CAT})
    assert drafts() == records and remarks().keys() == replies.keys() - {"*", *records}
