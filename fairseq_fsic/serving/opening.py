"""From a folder of photographs, or a project of `fsic learn`, to a desk."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.api.learning import rounds_of, run_of
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.listings import read_listing
from fairseq_fsic.readers.matching import Finder, find_files
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.serving.desk import FILE, Desk
from fairseq_fsic.training.resuming import has_begun

log = logging.getLogger(__name__)


def project_of(folder: Path, out: Path | None) -> Path:
    """By default beside the photographs, whose folder then stays as it is."""
    if (folder / FILE).exists() or rounds_of(folder):
        if out:
            raise InputError(f"{folder}: is a project already, so leave out --out")
        return folder
    return out or folder.resolve().with_name(f"{folder.resolve().name}.fsic")


def open_desk(
    folder: Path,
    project: Path,
    pairs: list[Path],
    reading: ReadOptions,
    listings: Sequence[Path] = (),
) -> Desk:
    desk = Desk(project) if (project / FILE).exists() else None
    new, findings = not (desk and desk.fact("photos")), Findings()
    learned = PreparedData(rounds[-1]) if new and (rounds := rounds_of(project)) else None
    photos = folder if folder != project else _photos_of(learned) if learned else None
    photos = (photos or Desk(project).photos).resolve()
    if not photos.is_dir():
        raise InputError(f"{photos}: is gone. Give the photographs' folder, and --out {project}")
    files = {
        os.path.realpath(file): file.relative_to(photos) for file in list_images(photos, findings)
    }

    log.info("Reading %d images in %s.", len(files), photos)
    known = []
    for table in pairs or [photos] * (new and not learned):
        entries = read_captions(table, replace(reading, find=Finder([photos]).file_of), findings)
        find_files(entries, [photos], findings)
        known += entries
    known += [one for table in listings for one in read_listing(table, [photos], reading, findings)]
    known += learned.parts["train"].entries + learned.parts["unpaired"].entries if learned else []
    desk = desk or Desk(project)
    if learned:
        _inherit(desk, learned)
    for entry in _held_out(desk):
        files.pop(entry.path or "", None)
    for entry in (one for one in known if one.captions and one.path not in files):
        findings.add(f"captions of images that are not in {photos}, left out", entry.name)
    known = [replace(one, name=files[one.path].as_posix()) for one in known if one.path in files]
    desk.take_in([name.as_posix() for name in files.values()], known)
    desk.record("photos", [os.path.relpath(photos, project.resolve()), str(photos)])
    for line in findings.summary():
        log.warning(line)
    return desk


def _photos_of(data: PreparedData) -> Path:
    if not (folder := data.place_now(data.manifest["images"])):
        raise InputError(f"give the photographs' folder, and --out {data.path.parent}")
    return Path(folder)


def _inherit(desk: Desk, data: PreparedData) -> None:
    desk.record("began_with", data.path.name)
    desk.record("judged", bool(data.counts["valid_images"]))
    if has_begun(run := run_of(data.path)):
        desk.record("rounds", [{"run": run.name, "learned": data.counts["paired_images"]}])


def _held_out(desk: Desk) -> list[Entry]:
    """The validation and test images of `fsic learn`, which the page must not get learned."""
    if not (name := desk.fact("began_with")):
        return []
    parts = PreparedData(desk.project / name).parts
    return parts["valid"].entries + parts["test"].entries
