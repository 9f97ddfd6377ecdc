"""The steps of `prepare`, in order."""

import glob
import hashlib
import json
import logging
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.digests import sampled_digest
from fairseq_fsic.common.errors import InputError, OtherInputsError
from fairseq_fsic.common.identity import describe
from fairseq_fsic.common.locks import lock_beside, locked
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.common.vocabulary import Pieces, Vocabulary, Words
from fairseq_fsic.common.words import clean
from fairseq_fsic.data import alignment, check, migrations, selection
from fairseq_fsic.data.collect import Collection, collect
from fairseq_fsic.data.dataset import PreparedData, is_data_set
from fairseq_fsic.data.feature_sources import Features
from fairseq_fsic.data.feature_store import write_store
from fairseq_fsic.data.relinking import relink
from fairseq_fsic.data.request import Request
from fairseq_fsic.data.token_store import share_tokens
from fairseq_fsic.data.versions import VERSIONS
from fairseq_fsic.encoders.extraction import discard_blocks
from fairseq_fsic.readers.findings import Findings

log = logging.getLogger(__name__)


def prepare(request: Request) -> dict[str, Any]:
    """Write the data set, or finish what an interrupted call began. Return its manifest."""
    if not request.pairs and not request.unpaired_images:
        raise InputError("Give --pairs, --unpaired-images or both")
    out = request.out.resolve()
    if out.exists() and not is_data_set(out) and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{request.out}: exists and is not a prepared data set. Use another --out")
    with _alone(request):
        findings = Findings()
        collection = collect(request, findings)
        problems = check.check_files(collection)
        features = Features(request, collection.entries(), work_folder(out))
        check.drop_unusable(collection, features.has, problems, findings)
        if features.earlier and not (request.drop_captions or request.paired_fraction):
            check.require_earlier_captions(collection, features.earlier)
        check.check_overlap(collection, findings)
        if not collection.parts["train" if request.pairs else "unpaired"]:
            lost = "captions without an image, left out" in findings.items and not request.images
            hint = ". Give the images' folder with --images" * lost
            causes = "; ".join(findings.summary()) or "it has none in a training split"
            first, kind = (
                [*request.pairs, *request.unpaired_images][0],
                "captioned " * bool(request.pairs),
            )
            raise InputError(f"{first}: no {kind}image to train on: {causes}{hint}")
        return write_data_set(request, collection, features, findings)


def work_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


def write_data_set(
    request: Request, collection: Collection, features: Features, findings: Findings
) -> dict[str, Any]:
    vocabulary, arrays = _tokenise(request, collection, findings)
    if request.strict and findings.items:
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
        "images": request.images and str(request.images.resolve()),
        "made_at": str(request.out.resolve()),
        "inputs": _fingerprint(request, collection, features, vocabulary, arrays),
        "alignment": None,
        "findings": findings.items,
    }
    if is_data_set(request.out):
        manifest = _unchanged(request, collection, manifest)
    else:
        try:
            embeds = _embeds_text(request, collection, features, manifest)
            if embeds and _narrow_corpus(request, collection, features):
                vocabulary, arrays = _tokenise(request, collection, Findings())
                manifest |= {"counts": collection.counts(), "vocabulary_size": len(vocabulary)}
            _build(request, collection, features, vocabulary, arrays, manifest, embeds)
        except InputError:
            if not request.shard:  # after bad input there is nothing to continue
                discard_blocks(features.folder)
            raise
    if not request.shard:
        discard_blocks(features.folder)
    return manifest


@contextmanager
def _alone(request: Request) -> Iterator[None]:
    """Shards may run beside each other, but not beside the command that joins them."""
    whole = lock_beside(request.out)
    with ExitStack() as held:
        if request.shard:
            locks = [lock_beside(request.out, f"-{request.shard[0]}")]
        else:
            locks = [whole, *whole.parent.glob(f"{glob.escape(whole.name)}-*")]
        for lock in locks:
            held.enter_context(locked(lock, request.out))
        yield


def _embeds_text(
    request: Request, collection: Collection, features: Features, manifest: dict[str, Any]
) -> bool:
    if not features.has_text or not (collection.parts["train"] or collection.corpus):
        return False
    measured = _alignment(collection, features)
    manifest["alignment"] = measured._asdict()
    if measured.poor:
        log.warning(measured.warning())
    return not measured.poor or bool(request.text_features)


def _narrow_corpus(request: Request, collection: Collection, features: Features) -> bool:
    distinct = list(dict.fromkeys(collection.corpus))
    if not 0 < request.max_corpus < len(distinct):
        return False
    entries = collection.parts["train"] + collection.parts["unpaired"]
    images = features.image_vectors(entries[:: -(-len(entries) // selection.MOST_IMAGES)])
    embed, paired = features.text_vectors, collection.paired_captions()
    kept = selection.most_relevant(distinct, request.max_corpus, images, embed, paired)
    collection.corpus = [caption for caption in collection.corpus if caption in kept]
    log.warning(
        "Of %d distinct unpaired captions, the %d most like your data are kept (--max-corpus).",
        len(distinct),
        len(kept),
    )
    return True


def _build(
    request: Request,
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
    features.extract(entries, list(rows), request.shard or (0, 1))
    if request.shard:
        return
    groups = {"images": tracked(features.of_images(entries), "Storing", len(entries), "image")}
    if rows:
        groups["captions"] = tracked(features.of_captions([*rows]), "Storing", len(rows), "caption")
    with replacing(request.out) as draft:
        draft.mkdir()
        write_store(draft / "features.h5", features.identity, groups)
        (draft / vocabulary.file_name).write_bytes(vocabulary.serialized)
        for name, values in arrays.items():
            np.save(draft / f"{name}.npy", values)
        if rows:
            (draft / "text_keys.txt").write_text("\n".join(rows), "utf-8")
        if features.earlier:
            share_tokens(features.earlier.path, draft)
        (draft / "images.json").write_text(_listed(collection), "utf-8")
        (draft / "dataset.json").write_text(json.dumps(manifest, indent=1), "utf-8")


def _listed(collection: Collection) -> str:
    return json.dumps({part: list(map(vars, es)) for part, es in collection.parts.items()})


def _tokenise(
    request: Request, collection: Collection, findings: Findings
) -> tuple[Vocabulary, dict[str, np.ndarray]]:
    captions, limit = collection.paired_captions() + collection.corpus, request.max_tokens
    vocabulary: Vocabulary = (
        Words.learn(captions, request.min_count)
        if request.vocabulary == "words"
        else Pieces.learn(captions, request.vocabulary_size)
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
    request: Request,
    collection: Collection,
    features: Features,
    vocabulary: Vocabulary,
    arrays: dict[str, np.ndarray],
) -> dict[str, str]:
    """A digest of each kind of input, so that a refusal can say which one changed."""

    def digest(*values: Any) -> str:
        return hashlib.sha256(b"".join(values)).hexdigest()[:32]

    def contents(path: Path | None) -> bytes:
        files = [] if path is None else sorted(path.iterdir()) if path.is_dir() else [path]
        if is_data_set(path):  # a data set's other files change as it is used or moved
            files = [file for file in files if file.name == "features.h5"]
        some = [file for file in files[:: 1 + len(files) // 100] if file.is_file()]
        return f"{len(files)} {sampled_digest(some)}".encode()

    parts = collection.parts.items()
    listed = {part: [(e.id, e.name, e.digest, e.captions) for e in es] for part, es in parts}
    contexts = [(entry.name, entry.context) for entry in collection.entries() if entry.context]
    identity = features.identity
    narrowed = 0 < request.max_corpus < len(set(collection.corpus))
    return {
        "images or captions": digest(json.dumps(listed).encode()),
        "other columns": digest(json.dumps(contexts).encode()),
        "corpus or vocabulary": digest(vocabulary.serialized, arrays["tokens"], arrays["offsets"]),
        "spelling": digest(arrays["text"]),
        "--max-corpus": str(request.max_corpus * narrowed),
        "encoder": digest(repr(identity).encode()),
        "preprocessing": digest(
            repr(identity and (identity.grid, identity.preprocessing)).encode()
        ),
        "encoder's weights": (identity and identity.revision) or "",
        "given features": digest(contents(request.features), contents(request.text_features)),
    }


def _unchanged(
    request: Request, collection: Collection, manifest: dict[str, Any]
) -> dict[str, Any]:
    data = PreparedData(request.out)
    before, now = data.manifest["inputs"], dict(manifest["inputs"])
    if data.manifest["format_version"] < 3:
        now["given features"] = migrations.given_features_digest(
            request.features, request.text_features
        )
    if before.get("encoder's weights"):  # they tell the encoder, wherever its folder now lies
        del now["encoder"]
    if changed := [kind for kind in now if before.get(kind, now[kind]) != now[kind]]:
        raise OtherInputsError(
            f"{request.out}: was prepared from different inputs ({'; '.join(changed)}). Use a new "
            f"--out; with --features {request.out} it reuses the features"
        )
    log.info("%s is already prepared from these inputs.", request.out)
    places = {entry.digest: entry.path for entry in collection.entries()}
    if relink(data, places, request.images):
        log.info("It now records where the images have moved to.")
    return data.manifest
