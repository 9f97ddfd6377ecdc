"""A project with made-up drafts, and its page without a model."""

from contextlib import contextmanager

import fairseq_fsic as fsic
from fairseq_fsic.project.items import Draft
from fairseq_fsic.web.review_app import review_app
from fairseq_fsic.web.watcher import Watcher
from fairseq_fsic.web.worker import Worker
from tests.project.folders import draft_all, item_of, photos_in, taken_in, write_table
from tests.serving.servers import running

SETTINGS = {"recipe": "lookup", "encoder": "pixels", "device": "cpu"}
HOSTILE = '</textarea></script><img src=x onerror="document.title = 1">'
FIELDS = ["title", "alt text", "keywords"]
SHOP = [
    ("0.png", "Red disc", "A red disc lies on a table.", "disc, red"),
    ("1.png", "Blue tile", "A blue tile hangs on a wall.", "blue, tile"),
    ("2.png", "Green sail", "A green sail stands in the wind.", "green, sail"),
]


def project_of(scenes, folder, drafts, count=6):
    draft_all(project := taken_in(photos_in(folder, scenes, count)), *drafts)
    return project


def shop_of(scenes, folder, count=6):
    """Three images have all three fields, and the others have drafts."""
    table = write_table(folder / "shop.csv", ("image", *FIELDS), *SHOP)
    project = taken_in(photos_in(folder, scenes, count), table, field=FIELDS)
    drafts = (["A thing", "An object"], ["A thing is there."], ["shape, thing"])
    for number in range(len(SHOP), count):
        for field, texts in zip(FIELDS, drafts, strict=True):
            set_cell(project, f"{number}.png", field, drafts=texts, author="a model")
    return project


def set_cell(project, name, field="", drafts=None, **values):
    item = item_of(project, name)
    if drafts is not None:
        values["drafts"] = [Draft(text, []) for text in drafts]
    vars(item.cells[field]).update(values)
    project.store.save([item])


def texts(project, field=""):
    """The person's, or else the draft, by each image's name."""
    return {item.name: item.cells[field].text for item in project.store.items("NOT missing")}


@contextmanager
def page_of(project, port=0, drafts=False):
    """Each project has a token of its own, as the browser keeps unsent edits under it."""
    token, worker, watcher = project.folder.parent.name, Worker(project, SETTINGS), Watcher(project)
    worker.resting = not drafts
    try:
        app = review_app(project, worker, watcher, token)
        with running(app, port) as address, watcher.running():
            yield f"{address}/{token}/"
    finally:
        worker.stop()


def tutored(project, address, **options):
    """With that tutor as its model, and with the tutor's drafts."""
    fsic.learn(images=project.photos, out=project.folder, tutor=address, **options)
    return project
