"""A tutor writes several fields in one request, and keeps limits by being asked again."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import fairseq_fsic as api
from fairseq_fsic.project.project import Project
from tests.commands import ROOT, fsic, refused
from tests.project.folders import QUICK, item_of, write_table
from tests.tutor.mock import raw, reply, tutor_server
from tests.tutor.shop import (
    LEARN,
    answering,
    drafts,
    number_of,
    real,
    remarks,
    text_of,
    whole_text,
    write_pairs,
)

pytestmark = pytest.mark.usefixtures("shop")
WRITTEN = {"title": "Red Mug", "alt text": "A red mug on a table.", "keywords": "mug, red, table"}
FIELDS = [word for name in WRITTEN for word in ("--field", name)]


def write_fields():
    """Image 9 has a title already."""
    rows = [
        (f"{i}.png", f"Thing {i}", f"One thing with {i} sides.", f"thing{i}, new{i}", f"town {i}")
        for i in range(9)
    ]
    rows += [(f"{i}.png", "My Title" if i == 9 else "", "", "", f"town {i}") for i in range(9, 14)]
    write_table(Path("pairs.csv"), ("image", *WRITTEN, "place"), *rows)


def cells(name):
    item = item_of(Project(Path("project")), name)
    return {field: item.cells[field] for field in WRITTEN}


def texts(name):
    return {field: cell.text for field, cell in cells(name).items()}


def in_turn(*answers):
    """For one image: a first answer, then the one after being told what was wrong, and so on."""

    def answer(body):
        told = sum(isinstance(one["content"], str) for one in body["messages"][-4:][1::2])
        return reply(body, answers[min(told, len(answers) - 1)])

    return answer


@pytest.mark.parametrize("schemas", [True, False], ids=["records", "plain"])
def test_one_request_fills_the_empty_cells_of_a_row(schemas):
    write_fields()
    with tutor_server(lambda body: reply(body, WRITTEN), schemas=schemas) as (flags, requests):
        printed = fsic(*LEARN, *FIELDS, *flags).err
        assert f"The plan, {len(requests)} requests" in printed and len(requests) == 10
        *_, about_nine = [body for body in requests if number_of(body) == 9]
        assert api.Captioner.load("project").caption("photos/10.png") == [WRITTEN]
        assert api.evaluate("project").fields.keys() == WRITTEN.keys()
    assert texts("10.png") == WRITTEN and texts("9.png") == WRITTEN | {"title": "My Title"}
    assert [cell.author for cell in cells("9.png").values()] == [None, *["big (tutor)"] * 2]
    assert "My Title" in about_nine["messages"][-1]["content"][-2]["text"]


def test_the_schema_and_the_examples_have_the_fields_names_and_tags_as_a_list():
    write_fields()
    with tutor_server(lambda body: reply(body, WRITTEN)) as (flags, requests):
        fsic(*LEARN, *FIELDS, *flags)
    properties = requests[-1]["response_format"]["json_schema"]["schema"]["properties"]
    types = {"title": "string", "alt text": "string", "keywords": "array", "cannot": "boolean"}
    assert {key: own["type"] for key, own in properties.items()} == types
    example = json.loads(requests[-1]["messages"][2]["content"])
    assert [*example] == [*types] and len(example["keywords"]) == 2


def test_a_field_that_fails_leaves_the_others_and_only_it_is_written_later():
    write_fields()
    said = dict(WRITTEN)
    with tutor_server(lambda body: reply(body, said)) as (flags, _):
        said["alt text"] = ""
        fsic(*LEARN, *FIELDS, *flags)
        assert texts("10.png") == said and "alt text: the tutor's answer was" in remarks()["10.png"]
        said |= WRITTEN | {"title": "Another"}
        fsic(*LEARN, *FIELDS, *flags)
    assert texts("10.png") == WRITTEN and not cells("10.png")["alt text"].problem


def test_a_limit_holds_for_the_field_that_it_names():
    write_fields()
    short = WRITTEN | {"alt text": "A red mug.", "title": "Changed"}
    with tutor_server(in_turn(WRITTEN, short)) as (flags, requests):
        fsic(*LEARN, *FIELDS, *flags, "--max-chars", "alt text=14")
        assert "no field 'alt'" in refused(*LEARN, *FIELDS, *flags, "--max-chars", "alt=14")
    assert texts("10.png") == WRITTEN | {"alt text": "A red mug."}
    told = "alt text: Write it anew, as it has 21 characters, and may have at most 14."
    assert text_of(real(requests)[-1]["messages"][-1]) == told


@pytest.mark.parametrize(
    ("limit", "wrong", "right"),
    [
        (["--avoid", "man"], "A man rides a horse.", "A person rides a horse."),
        (["--max-words", 5], "A horse and a rider, who wears a black hat.", "A horse is ridden."),
        (["--max-chars", 20], "A view of St. Paul's at night.", "St. Paul's at night."),
    ],
)
def test_a_limit_is_kept_by_asking_again_and_never_by_cutting(limit, wrong, right):
    answers = dict.fromkeys(range(14), in_turn(right))
    answers |= {9: in_turn(wrong, right), 10: in_turn(wrong)}
    with tutor_server(answering(answers)) as (flags, requests):
        fsic(*LEARN, *flags, *limit)
        assert list(map(number_of, requests)).count(9) == 2
        assert "broke a limit" in refused("caption", "project", "photos/10.png")
    assert drafts()["9.png"] == right and "10.png" not in drafts()
    assert "broke a limit" in remarks()["10.png"]


def test_a_new_limit_has_only_the_drafts_that_break_it_written_again():
    answers = {9: in_turn("a shape with many more words", "a short shape")}
    with tutor_server(answering(answers)) as (flags, requests):
        fsic(*LEARN, *flags)
        requests.clear()
        assert "Its 4 earlier drafts are kept" in fsic(*LEARN, *flags, "--max-words", 4).err
    assert set(map(number_of, requests)) == {9} and drafts()["9.png"] == "a short shape"


def test_the_guides_commands_run():
    def answer(body):
        if "You check captions" in whole_text(body):
            return raw(body, "1: true")
        return reply(body, WRITTEN if "keywords" in whole_text(body) else "a drawing")

    Path("pairs.csv").rename("captions.csv")
    write_fields()
    Path("pairs.csv").rename("shop.csv")
    guide = (ROOT / "docs" / "how-to" / "tutor.md").read_text("utf-8")
    with tutor_server(answer) as ((_, url), _):
        for line in re.findall(r"(?m)^fsic (.*)", guide.replace("http://localhost:11434/v1", url)):
            fsic(*shlex.split(line), *([] if "--tutor" in line else QUICK))
            assert Project(Path("project")).store.count("drafted") == 5
            shutil.rmtree("project")


def test_a_tag_outside_a_closed_set_is_asked_about():
    rows = [(f"{i}.png", ["day, sea", "night, sea"][i % 2], f"town {i}") for i in range(9)]
    rows += [(f"{i}.png", "", f"town {i}") for i in range(9, 14)]
    rows[0] = ("0.png", "night, day", "town 0")
    write_table(Path("pairs.csv"), ("image", "caption", "place"), *rows)
    with tutor_server(in_turn("day, ocean", "day, sea")) as (flags, requests):
        fsic(*LEARN, *flags)
    assert set(drafts().values()) == {"day, sea"}
    assert "Use only these tags: day, night, sea." in whole_text(requests[-1])


def test_captions_that_are_json_keep_the_examples_keys():
    write_pairs(9, '{{"shape": "number {}", "sides": 3}}')

    def giving(caption):
        return lambda body: raw(body, json.dumps({"caption": caption, "cannot": False}))

    answers = dict.fromkeys([None, *range(14)], giving({"shape": "round", "sides": 0}))
    with tutor_server(answering(answers | {9: giving({"form": "round"})})) as (flags, requests):
        fsic(*LEARN, *flags)
    assert set(drafts().values()) == {'{"shape": "round", "sides": 0}'}
    assert "other keys" in remarks()["9.png"]
    schema = requests[-1]["response_format"]["json_schema"]["schema"]["properties"]["caption"]
    assert schema["required"] == ["shape", "sides"]
