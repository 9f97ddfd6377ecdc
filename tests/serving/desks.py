"""A review project with made-up drafts, and its server without a model."""

import json
import shutil
from contextlib import contextmanager

from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.serving.opening import open_desk
from fairseq_fsic.serving.reviewing import review_app
from fairseq_fsic.serving.worker import Worker
from tests.serving.servers import running


def desk_of(scenes, folder, drafts, pairs=()):
    (photos := folder / "photos").mkdir(exist_ok=True)
    for i in range(6):
        shutil.copy(scenes / "images" / f"test-{i}.png", photos / f"{i}.png")
    desk = open_desk(photos, folder / "project", list(pairs), ReadOptions())
    stored = json.dumps([{"text": text, "doubtful": ["circle"]} for text in drafts])
    desk.rows("UPDATE images SET drafts = ?, drafted_by = 0", stored)
    return desk


@contextmanager
def page_of(desk, port=0):
    """Each desk has a token of its own, as the browser keeps unsent edits under it."""
    token = desk.project.parent.name
    with running(review_app(desk, Worker(desk, {}), token), port) as address:
        yield f"{address}/{token}/"
