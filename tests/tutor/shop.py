"""The folder of the fixture `shop`, and what is asked about it."""

import json
from pathlib import Path

from tests.project.folders import rows_of, write_table
from tests.tutor.mock import is_probe, usual

LEARN = ["learn", "photos", "--pairs", "pairs.csv", "--out", "project"]
TABLE = Path("project/captions.csv")
PROBES, TRIED, OPEN = 2, 3, 5  # requests of a first `learn`


def write_pairs(captioned, caption="shape {} of mine"):
    rows = [
        (f"{i}.png", caption.format(i) if i < captioned else "", f"town {i}", f"K-{i}7")
        for i in range(14)
    ]
    write_table(Path("pairs.csv"), ("image", "caption", "place", "key"), *rows)


def drafts():
    return {row["image"]: row["draft"] for row in rows_of(TABLE) if row["draft"]}


def remarks():
    return {row["image"]: row["remark"] for row in rows_of(TABLE) if row.get("remark")}


def real(requests):
    return [body for body in requests if not is_probe(body)]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def whole_text(body):
    return "\n".join(map(text_of, body["messages"]))


def number_of(body):
    """Of the image that a request is about, by its facts. None for a probe."""
    if is_probe(body):
        return None
    asked = [one for one in body["messages"] if isinstance(one["content"], list)][-1]
    facts = asked["content"][-2]["text"].partition("\n")[0].removeprefix("Facts: ")
    return int(json.loads(facts)["place"].split()[1]) if facts.startswith("{") else None


def answering(answers):
    """A server that has its own function for some images, by their numbers."""
    return lambda body: answers.get(number_of(body), usual)(body)
