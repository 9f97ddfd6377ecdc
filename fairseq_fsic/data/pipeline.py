"""The steps of `prepare`, in order."""

import glob
import hashlib
import json
import logging
import shutil
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from fairseq_fsic import upgrade
from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.digests import sampled_digest
from fairseq_fsic.common.errors import InputError, OtherInputsError
from fairseq_fsic.common.formats import CACHE, VERSIONS, copy_cache, is_data_set
from fairseq_fsic.common.identity import describe
from fairseq_fsic.common.locks import lock_beside, locked
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.data import alignment, check, selection
from fairseq_fsic.data.cocotalk import UNKNOWN
from fairseq_fsic.data.collect import Collection, collect, root_of
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.feature_sources import Features
from fairseq_fsic.data.feature_store import write_store
from fairseq_fsic.data.relinking import relink
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.memory import given
from fairseq_fsic.settings import Place, PrepareSettings
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.vocabulary import Pieces, Vocabulary, Words
from fairseq_fsic.text.words import clean

log = logging.getLogger(__name__)


def prepare_files(settings: PrepareSettings) -> dict[str, Any]:
    """Write the data set, or finish what an interrupted call began. Return its manifest."""
    settings = repeatable(settings)
    inputs = [*given("pairs", settings.pairs), *given("unpaired_images", settings.unpaired_images)]
    out, has_pairs = Path(settings.out).resolve(), bool(given("pairs", settings.pairs))
    if not inputs:
        raise InputError("Give --pairs, --unpaired-images or both")
    if settings.images and not Path(settings.images).is_dir():
        raise InputError(f"{settings.images}: is not a folder. If it is an archive, unpack it")
    if out.exists() and not is_data_set(out) and (out.is_file() or any(out.iterdir())):
        raise InputError(
            f"{settings.out}: exists and is not a prepared data set. Use another --out"
        )
    with _alone(settings):
        findings = Findings()
        collection = collect(settings, findings)
        features = checked(settings, collection, findings)
        if not collection.parts["train" if has_pairs else "unpaired"]:
            causes = "; ".join(findings.summary()) or "it has none in a training split"
            if "captions without an image, left out" in findings.items and not settings.images:
                causes += ". Give the images' folder with --images"
            wanted = "captioned image" if has_pairs else "image"
            raise InputError(f"{inputs[0]}: no {wanted} to train on: {causes}")
        return write_data_set(settings, collection, features, findings)


def repeatable(settings: PrepareSettings) -> PrepareSettings:
    """With lists in place of generators, as the inputs are read more than once."""
    once = {name: value for name, value in vars(settings).items() if isinstance(value, Iterator)}
    return replace(settings, **{name: cast(Any, list(value)) for name, value in once.items()})


def checked(settings: PrepareSettings, collection: Collection, findings: Findings) -> Features:
    """Leave out of the collection what cannot be used. The rest has these features."""
    problems = check.check_files(collection)
    features = Features(settings, collection.entries(), work_folder(Path(settings.out).resolve()))
    check.drop_unusable(collection, features.has, problems, findings)
    if features.earlier and not (settings.drop_captions or settings.paired_fraction):
        check.require_earlier_captions(collection, features.earlier)
    check.check_overlap(collection, findings)
    return features


def work_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


def write_data_set(
    settings: PrepareSettings, collection: Collection, features: Features, findings: Findings
) -> dict[str, Any]:
    vocabulary, arrays = _tokenise(settings, collection, findings)
    if settings.strict and findings.items:
        raise InputError("\n  ".join(["--strict: the data check found", *findings.summary()]))
    for line in findings.summary():
        log.warning(line)

    features.load_encoder(collection.entries())
    manifest: dict[str, Any] = {
        "format_version": VERSIONS["data set"],
        "counts": collection.counts(),
        "vocabulary": vocabulary.kind,
        "vocabulary_size": len(vocabulary),
        "encoder": describe(features.identity),
        "fields": list(settings.read_options().fields) or [ONLY],
        "images": settings.images and str(Path(settings.images).resolve()),
        "made_at": str(Path(settings.out).resolve()),
        "inputs": _fingerprint(settings, collection, features, vocabulary, arrays),
        "alignment": None,
        "findings": findings.items,
    }
    if is_data_set(Path(settings.out)):
        manifest = _unchanged(settings, collection, manifest)
    else:
        try:
            embeds = _embeds_text(settings, collection, features, manifest)
            if embeds and _narrow_corpus(settings, collection, features):
                vocabulary, arrays = _tokenise(settings, collection, Findings())
                manifest |= {"counts": collection.counts(), "vocabulary_size": len(vocabulary)}
            _build(settings, collection, features, vocabulary, arrays, manifest, embeds)
        except InputError:
            if not settings.shard:  # after bad input there is nothing to continue
                _discard(features.folder)
            raise
    if not settings.shard:
        _discard(features.folder)
    return manifest


def _discard(folder: Path) -> None:
    """Only our own files, as a user may have a folder of the same name."""
    shutil.rmtree(folder / CACHE, ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _alone(settings: PrepareSettings) -> Iterator[None]:
    """Shards may run beside each other, but not beside the command that joins them."""
    whole = lock_beside(Path(settings.out))
    with ExitStack() as held:
        if settings.shard:
            locks = [lock_beside(Path(settings.out), f"-{settings.shard[0]}")]
        else:
            locks = [whole, *whole.parent.glob(f"{glob.escape(whole.name)}-*")]
        for lock in locks:
            held.enter_context(locked(lock, Path(settings.out)))
        yield


def _embeds_text(
    settings: PrepareSettings, collection: Collection, features: Features, manifest: dict[str, Any]
) -> bool:
    if not features.has_text or not (collection.parts["train"] or collection.corpus):
        return False
    measured = _alignment(collection, features)
    manifest["alignment"] = measured._asdict()
    if measured.poor:
        log.warning(measured.warning())
    return not measured.poor or bool(settings.text_features)


def _narrow_corpus(settings: PrepareSettings, collection: Collection, features: Features) -> bool:
    distinct = list(dict.fromkeys(collection.corpus))
    if not 0 < settings.max_corpus < len(distinct):
        return False
    entries = collection.parts["train"] + collection.parts["unpaired"]
    images = features.image_vectors(entries[:: -(-len(entries) // selection.MOST_IMAGES)])
    embed, paired = features.text_vectors, collection.paired_captions()
    kept = selection.most_relevant(distinct, settings.max_corpus, images, embed, paired)
    collection.corpus = [caption for caption in collection.corpus if caption in kept]
    log.warning(
        "Of %d distinct unpaired captions, the %d most like your data are kept (--max-corpus).",
        len(distinct),
        len(kept),
    )
    return True


def _build(
    settings: PrepareSettings,
    collection: Collection,
    features: Features,
    vocabulary: Vocabulary,
    arrays: dict[str, np.ndarray],
    manifest: dict[str, Any],
    embeds: bool,
) -> None:
    rows: dict[str, int] = {}
    if embeds:
        captions = collection.paired_captions() + collection.corpus
        arrays["text_rows"] = np.array(
            [rows.setdefault(clean(text), len(rows)) for text in captions]
        )
    entries = collection.entries()
    features.extract(entries, list(rows), settings.shard or (0, 1))
    if settings.shard:
        return
    groups = {"images": tracked(features.of_images(entries), "Storing", len(entries), "image")}
    if rows:
        groups["captions"] = tracked(features.of_captions([*rows]), "Storing", len(rows), "caption")
    with replacing(Path(settings.out)) as draft:
        draft.mkdir()
        write_store(draft / "features.h5", features.identity, groups)
        (draft / vocabulary.file_name).write_bytes(vocabulary.serialized)
        for name, values in arrays.items():
            np.save(draft / f"{name}.npy", values)
        if rows:
            (draft / "text_keys.txt").write_text("\n".join(rows), "utf-8")
        if features.earlier:
            copy_cache(features.earlier.path, draft)
        (draft / "images.json").write_text(_listed(collection), "utf-8")
        (draft / "dataset.json").write_text(json.dumps(manifest, indent=1), "utf-8")


def _listed(collection: Collection) -> str:
    return json.dumps({part: list(map(vars, es)) for part, es in collection.parts.items()})


def _tokenise(
    settings: PrepareSettings, collection: Collection, findings: Findings
) -> tuple[Vocabulary, dict[str, np.ndarray]]:
    captions, limit = collection.paired_captions() + collection.corpus, settings.max_tokens
    vocabulary: Vocabulary = (
        Words.learn([text.replace(UNKNOWN, " ") for text in captions], settings.min_count)
        if settings.vocabulary == "words"
        else Pieces.learn(captions, settings.vocabulary_size)
    )
    tokens, offsets, texts = array("i"), array("q", [0]), []
    for caption in tracked(captions, "Tokenising", len(captions), "caption"):
        ids = vocabulary.encode(caption)
        if limit and len(ids) > limit:
            findings.add(f"captions cut at {limit} tokens (--max-tokens)", repr(caption[:60]))
            caption = vocabulary.decode(ids[:limit])
        tokens.extend(ids[:limit])
        offsets.append(len(tokens))
        texts.append(caption.encode())
    return vocabulary, {
        "tokens": np.asarray(tokens),
        "offsets": np.asarray(offsets),
        "text": np.frombuffer(b"".join(texts), np.uint8),
        "text_starts": np.cumsum([0, *map(len, texts)]),
    }


def _alignment(collection: Collection, features: Features) -> alignment.Alignment:
    pairs = collection.parts["train"]
    if not pairs:
        return alignment.Alignment(0.5, 0)
    pairs = pairs[:: -(-len(pairs) // alignment.MOST_IMAGES)]
    captions = [caption for entry in pairs for caption in entry.captions]
    images, texts = features.image_vectors(pairs), features.text_vectors(captions)
    if images.shape[1] != texts.shape[1]:
        raise InputError(
            f"the text features are {texts.shape[1]} wide and the images' {images.shape[1]}, "
            "so they do not come from one image-text encoder"
        )
    owners = np.repeat(np.arange(len(pairs)), [len(entry.captions) for entry in pairs])
    return alignment.measure_alignment(images, texts, owners)


def _fingerprint(
    settings: PrepareSettings,
    collection: Collection,
    features: Features,
    vocabulary: Vocabulary,
    arrays: dict[str, np.ndarray],
) -> dict[str, str]:
    """A digest of each kind of input, so that a refusal can say which one changed."""

    def digest(*values: Any) -> str:
        return hashlib.sha256(b"".join(values)).hexdigest()[:32]

    def contents(place: Place | None) -> bytes:
        path = Path(place) if place else None
        files = [] if path is None else sorted(path.iterdir()) if path.is_dir() else [path]
        if is_data_set(path):  # a data set's other files change as it is used or moved
            files = [file for file in files if file.name == "features.h5"]
        some = [file for file in files[:: 1 + len(files) // 100] if file.is_file()]
        return f"{len(files)} {sampled_digest(some)}".encode()

    parts = collection.parts.items()
    listed = {part: [(e.id, e.name, e.digest, e.captions) for e in es] for part, es in parts}
    contexts = [(entry.name, entry.context) for entry in collection.entries() if entry.context]
    identity = features.identity
    narrowed = 0 < settings.max_corpus < len(set(collection.corpus))
    return {
        "images or captions": digest(json.dumps(listed).encode()),
        "other columns": digest(json.dumps(contexts).encode()),
        "corpus or vocabulary": digest(vocabulary.serialized, arrays["tokens"], arrays["offsets"]),
        "spelling": digest(arrays["text"]),
        "--max-corpus": str(settings.max_corpus if narrowed else 0),
        "encoder": digest(repr(identity).encode()),
        "preprocessing": digest(
            repr(identity and (identity.grid, identity.preprocessing)).encode()
        ),
        "encoder's weights": (identity and identity.revision) or "",
        "given features": digest(contents(settings.features), contents(settings.text_features)),
    }


def _unchanged(
    settings: PrepareSettings, collection: Collection, manifest: dict[str, Any]
) -> dict[str, Any]:
    data = PreparedData(Path(settings.out))
    before, now = data.manifest["inputs"], dict(manifest["inputs"])
    now |= upgrade.inputs_as_recorded(data.manifest, settings.features, settings.text_features)
    if before.get("encoder's weights"):  # they tell the encoder, wherever its folder now lies
        del now["encoder"]
    if changed := [kind for kind in now if before.get(kind, now[kind]) != now[kind]]:
        raise OtherInputsError(
            f"{data.path}: was prepared from different inputs ({'; '.join(changed)}). Use a new "
            f"--out; with --features {data.path} it reuses the features"
        )
    log.info("%s is already prepared from these inputs.", Path(settings.out))
    places = {entry.digest: entry.path for entry in collection.entries()}
    if relink(data, places, root_of(settings)):
        log.info("It now records where the images have moved to.")
    return data.manifest
