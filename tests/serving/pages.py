"""A project with made-up drafts, and its page without a model."""

from contextlib import contextmanager

from fairseq_fsic.web.review_app import review_app
from fairseq_fsic.web.watcher import Watcher
from fairseq_fsic.web.worker import Worker
from tests.project.folders import draft_all, photos_in, taken_in
from tests.serving.servers import running

SETTINGS = {
    "learning": {"recipe": "lookup", "flags": {"cpu": True}, "preparing": {"encoder": "pixels"}}
}


def project_of(scenes, folder, drafts, count=6):
    draft_all(project := taken_in(photos_in(folder, scenes, count)), *drafts)
    return project


@contextmanager
def page_of(project, port=0, **settings):
    """Each project has a token of its own, as the browser keeps unsent edits under it."""
    token, worker, watcher = (
        project.folder.parent.name,
        Worker(project, SETTINGS | settings),
        Watcher(project),
    )
    with running(review_app(project, worker, watcher, token), port) as address, watcher.running():
        yield f"{address}/{token}/"
    worker.stop()
