"""The recipe `distilled`: a teacher's captions of unpaired images become the student's corpus."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.checkpoints import find_checkpoint
from fairseq_fsic.data.collect import Collection
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.dataset import PreparedData, is_data_set
from fairseq_fsic.data.feature_sources import Features
from fairseq_fsic.data.pipeline import work_folder, write_data_set
from fairseq_fsic.data.request import Request
from fairseq_fsic.readers.findings import Findings

BLOCK = 25  # images; an interruption loses at most so many


def with_written_corpus(
    data: PreparedData,
    teacher: Path,
    images: int,
    samples: int,
    folder: Path,
    device: str | None,
    begun: bool,
) -> PreparedData:
    """A data set in `folder`, with the teacher's samples added to the corpus.

    Once the student has `begun`, it keeps the one that it has.
    """
    out, origin = folder / "data", folder / "origin.json"
    if origin.exists() and json.loads(origin.read_bytes()) != data.manifest["inputs"]:
        raise InputError(
            f"{folder}: was written for other data than {data.path}. Use a new --save-dir"
        )
    write_json(origin, data.manifest["inputs"])
    if is_data_set(out) and begun:
        return PreparedData(out)
    shutil.rmtree(out, ignore_errors=True)
    if data.has_text and not data.store.encoder:
        raise InputError(f"{data.path}: to embed new captions, prepare it with --encoder")
    corpus = [data.caption(row) for row in data.unpaired_caption_rows]
    key = digest_of([sampled_digest([find_checkpoint(teacher)]), samples])
    corpus += _write(data, teacher, images, samples, folder / f"corpus-{key}.json", device)
    collection = Collection({name: part.entries for name, part in data.parts.items()}, corpus)
    request = Request(
        out, features=data.path, vocabulary=data.vocabulary.kind, max_corpus=0, device=device
    )
    features = Features(request, collection.entries(), work_folder(out))
    write_data_set(request, collection, features, Findings())
    return PreparedData(out)


def _write(
    data: PreparedData, teacher: Path, images: int, samples: int, path: Path, device: str | None
) -> list[str]:
    written: list[list[str]] = json.loads(path.read_bytes()) if path.exists() else []
    rows = data.unpaired_image_rows[covering_images(data, images)]
    captioner = Captioner.load(teacher, device)
    model, decode = captioner.model, captioner.interface.vocabulary.decode
    view, search = captioner.view_of(data), replace(captioner.search, beam=samples)
    with closing(Bar("Writing the corpus", len(rows), "image", len(written))) as bar:
        for start in range(len(written), len(rows), BLOCK):
            (batch,) = stored_images(view, rows[start : start + BLOCK])
            found = model.propose(batch.to(model.device), search).tokens.tolist()
            written += [[decode(ids) for ids in image] for image in found]
            write_json(path, written)
            bar.reach(len(written))
    return [caption for captions in written[: len(rows)] for caption in captions if caption]
