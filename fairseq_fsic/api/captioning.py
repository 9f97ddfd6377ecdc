import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import Place, captioner_of
from fairseq_fsic.assembly.saved import WEIGHTS, is_export
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.errors import InputError
from fairseq_fsic.files import outputs
from fairseq_fsic.files.atomic import format_json
from fairseq_fsic.files.digests import digest_of, sampled_digest
from fairseq_fsic.files.journal import Journal, journal_of
from fairseq_fsic.progress import Listener, reporting_to
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import is_image_name, list_images
from fairseq_fsic.readers.sidecars import TEXT, match_sidecars
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.storage.checkpoints import find_checkpoint

log = logging.getLogger(__name__)

SCORES = ("log_probability", "agreement", "confidence")
Stream = Callable[[list[Path]], Iterator[list[Caption] | InputError]]


@dataclass(frozen=True)
class CaptionedImage:
    image: str
    captions: list[Caption]  # the best first; none if the image cannot be read
    error: InputError | None = None

    def record(self, several: bool) -> dict[str, Any]:
        """As in the JSON that `caption` writes."""
        best = [
            {"caption": c.text} | {name: getattr(c, name) for name in SCORES} for c in self.captions
        ]
        record = {"image": self.image, **best[0], "unfamiliar": self.captions[0].unfamiliar}
        return record | ({"nbest": best} if several else {})


def caption(
    model: Place | Captioner,
    images: Place | Iterable[Place],
    *,
    out: Place | None = None,
    sidecar: bool = False,
    only_new: bool = False,
    nbest: int = 1,
    force: bool = False,
    each: Callable[[CaptionedImage], None] | None = None,
    progress: Listener | None = None,
    **decoding: Any,
) -> list[CaptionedImage]:
    """Caption files and folders, calling `each` as the results come.

    With `out` or `sidecar`, the same call continues an interrupted job. `only_new` passes over
    the images that have a sidecar.
    """
    table = Path(out) if out else None
    if table:
        if table.suffix.lower() not in (".json", ".csv"):
            raise InputError(f"{table}: --out must end in .json or .csv")
        outputs.claim(table, force)
    findings = Findings()
    given = map(Path, [images] if isinstance(images, str | os.PathLike) else images)
    paths = list(
        dict.fromkeys(
            p for one in given for p in (list_images(one, findings) if one.is_dir() else [one])
        )
    )
    for line in findings.summary():
        log.info(line)
    sidecars = _missing_sidecars(paths) if sidecar or only_new else {}
    paths = [path for path in paths if path in sidecars or not only_new]
    if not paths:
        return []
    captioner, found = captioner_of(model, **decoding), []

    def stream(rest: list[Path]) -> Iterator[list[Caption] | InputError]:
        return captioner.stream(rest, nbest)

    job = table and [job_of(captioner, nbest), captioner.encoder.key]
    with reporting_to(progress), journal_of(table, job, force) as journal:
        for one in continued(captioner, paths, stream, journal):
            if sidecar and one.captions and (text := sidecars.get(Path(one.image))):
                _write_sidecar(Path(one.image), text, one.captions)
            found.append(one)
            if each:
                each(one)
        if table:
            write_table(table, found, nbest > 1, force)
    return found


def job_of(captioner: Captioner, nbest: int) -> str:
    """A digest of all that decides the captions of an image's features."""
    path, raw = captioner.path, captioner.raw_images
    weights = path and (path / WEIGHTS if is_export(path) else find_checkpoint(path))
    members = [member in captioner.members for member in captioner.model.members()]
    model = [weights and sampled_digest([weights]), captioner.interface.vocabulary.serialized]
    return digest_of(
        [*model, repr(captioner.search), captioner.rerank, members, raw.precision, nbest]
    )


def continued(
    captioner: Captioner, paths: list[Path], stream: Stream, journal: Journal
) -> Iterator[CaptionedImage]:
    done = {path: record for path in paths if (record := journal.get(path))}
    if done:
        log.info("Continuing after %d images.", len(done))
    rest = [path for path in paths if path not in done]
    results = captioner.with_progress(stream(rest), len(rest))
    for path in paths:
        if path in done:
            yield CaptionedImage(str(path), [Caption(**one) for one in done[path]["captions"]])
        elif isinstance(found := next(results), InputError):
            yield CaptionedImage(str(path), [], found)
        else:
            journal.add(path, {"captions": list(map(asdict, found))})
            yield CaptionedImage(str(path), found)


def write_table(out: Path, found: list[CaptionedImage], several: bool, force: bool) -> None:
    """A CSV repeats each caption as its `draft`, by which `prepare` knows the corrected ones."""
    if not (records := [one.record(several) for one in found if one.captions]):
        return
    if out.suffix.lower() == ".json":
        return outputs.write_output(out, format_json(records), force)
    columns = ("image", "caption", *SCORES, "unfamiliar")
    rows = (record | one for record in records for one in record.get("nbest", [{}]))
    cells = ([*map(row.get, columns), row["caption"]] for row in rows)
    outputs.write_output(out, format_table([(*columns, "draft"), *cells]), force)


def _missing_sidecars(paths: list[Path]) -> dict[Path, Path]:
    """Where each would go. x.jpg and x.png in one folder get x.jpg.txt and x.png.txt."""
    files = [
        file
        for folder in {path.parent for path in paths}
        for file in folder.glob("*")
        if file.is_file()
    ]
    matched = match_sidecars(paths, files).items()
    having = {image for text, images in matched if text.stat().st_size for image in images}
    if having:
        log.info("%d images keep the sidecar that they have.", len(having))
    stems = Counter(
        str(file.with_suffix("")).casefold() for file in files if is_image_name(file.name)
    )
    return {
        path: Path(f"{path}.txt")
        if stems[str(path.with_suffix("")).casefold()] > 1
        else path.with_suffix(".txt")
        for path in paths
        if path not in having
    }


def _write_sidecar(image: Path, text: Path, captions: list[Caption]) -> None:
    others = (Path(f"{stem}{suffix}") for stem in (image, image.with_suffix("")) for suffix in TEXT)
    taken = any(file.exists() and file.stat().st_size for file in others)
    if taken or not outputs.create_output(text, "".join(f"{one.text}\n" for one in captions)):
        log.info("%s keeps the sidecar that it has got meanwhile.", image)
