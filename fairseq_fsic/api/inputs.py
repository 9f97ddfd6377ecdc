"""Opening a project, and reading a command's inputs into it."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import (
    READING,
    reading_of,
    take,
)
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import lock_beside, locked
from fairseq_fsic.data.collect import corpus_of
from fairseq_fsic.project import catalogue
from fairseq_fsic.project.models import is_project
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import Source, read_sources
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.memory import given

log = logging.getLogger(__name__)

_ROLES = {"pairs": "pairs", "valid": "valid", "test": "test", "unpaired_images": "images"}
_JUDGING = (("valid", "validate"), ("test", "test"))


@contextmanager
def opened(folder: Path, force: bool = False) -> Iterator[Project]:
    """For the one command that may write it."""
    table = folder / catalogue.FILE
    if table.is_file() and table.stat().st_size and not is_project(folder) and not force:
        raise InputError(
            f"{table}: exists, and a project would write over it. Use another --out, or --force"
        )
    with locked(lock_beside(folder), folder):
        if force and table.is_file():  # it is read like any catalogue, and then written anew
            copies = (table.with_name(f"captions.before-{n}.csv") for n in count(1))
            shutil.copyfile(table, next(copy for copy in copies if not copy.exists()))
        yield Project(folder)


def read_inputs(project: Project, pairs: Any, options: dict[str, Any]) -> list[str]:
    """Take the inputs out of `options`, say what they hold, and return the corpus."""
    reading, inputs = reading_of(**take(options, *READING)), take(options, *_ROLES)
    sources = [
        Source(one, role, reading)
        for name, role in _ROLES.items()
        for one in given(name, pairs if name == "pairs" else inputs.get(name))
    ]
    folders = [s.given for s in sources if isinstance(s.given, Path) and s.given.is_dir()]
    folders = [folder for folder in folders if not (folder / "dataset.json").exists()]
    if root := options.pop("images", None) or next(reversed(folders), None):
        project.store.record("photos", project.place_of(Path(root)))
    sources += [Source(f, "images") for f in folders if all(s.role != "images" for s in sources)]
    findings = read_sources(project, sources, options.pop("drop_captions", False))
    judged = {item.name for item in project.store.items("split IN ('valid', 'test')")}
    corpus = [
        caption
        for one in given("unpaired_captions", options.pop("unpaired_captions", None))
        for caption in corpus_of(one, reading, findings, judged)
    ]
    _report(project, findings, len(corpus), options.get("strict", False))
    return corpus


def _report(project: Project, findings: Findings, corpus: int, strict: bool) -> None:
    if strict and findings.items:
        raise InputError("\n  ".join(["--strict: the data check found", *findings.summary()]))
    for line in findings.summary():
        log.warning(line)
    counts = project.store.query(
        "SELECT COALESCE(split, 'train') AS part, COUNT(DISTINCT name) AS images FROM items "
        "WHERE caption NOT NULL AND NOT missing GROUP BY 1"
    )
    images = {row["part"]: row["images"] for row in counts}
    found = [
        f"{images.get('train', 0)} captioned images",
        f"{project.store.count(OPEN)} to caption",
    ]
    found += [f"{images[part]} to {verb} on" for part, verb in _JUDGING if part in images]
    found += [f"{corpus} unpaired captions"] * bool(corpus)
    log.info("Found %s.", ", ".join(found))
