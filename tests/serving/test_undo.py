"""Undo and Redo, against the states that a random person's changes went through."""

import random

import pytest

from fairseq_fsic.project import editing
from fairseq_fsic.project.sources import follow_photos
from fairseq_fsic.text.changes import TagStyle, replacing_text, retagging
from tests.serving.pages import FIELDS, set_cell, shop_of

WORDS = ["red", "thing", "shape", "disc", "tile"]


def state_of(project):
    found = []
    for item in project.store.items():
        cells = [item.cells[field] for field in FIELDS]
        shown = [(cell.texts, cell.other_versions, cell.draft, cell.mended) for cell in cells]
        found.append((item.id, item.name, item.photo.missing, bool(item.skipped), shown))
    return sorted(found)


def change_something(project, draw):
    store, field, word = project.store, draw.choice(FIELDS), draw.choice(WORDS)
    ids = [item.id for item in store.items()]
    kind = draw.choice(["write", "clear", "settle", "skip", "accept", "replace", "tag", "attach"])
    if kind == "attach":
        for aside in store.items("missing")[:1]:
            editing.attach(store, aside.id, draw.choice(store.items("NOT missing")).id, "tab")
        return
    with editing.step(store, draw.sample(ids, draw.randint(1, 3)), "tab") as items:
        if kind in ("write", "clear"):
            editing.write(store, items[0], field, [word] if kind == "write" else [], False)
        elif kind == "settle":
            items[0].cells[field].other_versions = []
        elif kind == "skip":
            items[0].skipped = not items[0].skipped
        elif kind == "accept":
            editing.accept_all(items, [field])
        elif kind == "replace":
            change = replacing_text(word, draw.choice(["", *WORDS]), "words", False)
            editing.change_all(items, FIELDS, change, fills=False)
        else:
            change = retagging(draw.choice(["", *WORDS]), word, TagStyle())
            editing.change_all(items, ["keywords"], change, fills=True)


@pytest.mark.parametrize("seed", [103, 137, 157, 159, *range(20)])
def test_each_undo_and_redo_gives_the_state_of_that_time(scenes, tmp_path, seed):
    project, draw = shop_of(scenes, tmp_path, 5), random.Random(seed)
    set_cell(project, "1.png", "title", other_versions=[["Another"]])
    (project.photos / "0.png").unlink()
    follow_photos(project)
    store, states, now = project.store, [state_of(project)], 0
    for _ in range(40):
        move = draw.choice(["change", "change", "undo", "redo"])
        if move == "change":
            last = store.value("SELECT COUNT(*) FROM changes WHERE NOT undone")
            change_something(project, draw)
            if store.value("SELECT COUNT(*) FROM changes WHERE NOT undone") > last:
                now += 1
                states[now:] = [state_of(project)]
        else:
            editing.undo(store, "tab", again=move == "redo")
            now = max(0, now - 1) if move == "undo" else min(len(states) - 1, now + 1)
        assert state_of(project) == states[now]
