"""Captions that lie beside their images in text, JSON or XMP files, or else inside them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from fairseq_fsic.common.entries import file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.outputs import Ledger
from fairseq_fsic.readers.columns import find_columns
from fairseq_fsic.readers.findings import DRAFTS, Findings
from fairseq_fsic.readers.folders import RAW, is_image_name
from fairseq_fsic.readers.rows import Header, ReadOptions, Row
from fairseq_fsic.readers.xmp import caption_among, places_for, xmp_values

TEXT = (".txt", ".caption", ".captions")
_TAKEOUT = re.compile(r"\.supp[\w-]*$")  # Google cuts ".supplemental-metadata" anywhere
_STRUCTURE = re.compile(r"^\s*([-*•]\s|#+\s|\*\*)|:\**\s*$", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?][\"')]*(\s+(?=[^\sa-z])|\s*$)|[。！？]")
_SAMPLED = 200  # images
_LONG_LINE = 160  # characters


def match_sidecars(
    images: list[Path], files: Iterable[Path], suffixes: tuple[str, ...] = TEXT
) -> dict[Path, list[Path]]:
    """For each file with one of these suffixes, its images: x.txt and x.png.txt are x.png's."""
    exact, loose = defaultdict(list), defaultdict(list)
    for image in images:
        for name in (image.name, image.stem):
            exact[image.parent, file_key(name)].append(image)
            loose[image.parent, file_key(name).casefold()].append(image)
    owners = {}
    for file in (file for file in files if file.suffix.lower() in suffixes):
        name = file_key(_TAKEOUT.sub("", file.stem))
        owners[file] = exact[file.parent, name] or loose[file.parent, name.casefold()]
    return owners


def sidecar_places(paths: list[Path], suffix: str) -> dict[Path, list[Path]]:
    """For each image, the sidecars that it has for this purpose, or else where one would go.

    x.jpg and x.png in one folder get x.jpg.txt and x.png.txt. A raw file is no second image.
    """
    files = [f for folder in {p.parent for p in paths} for f in folder.glob("*") if f.is_file()]
    images = [f for f in files if is_image_name(f.name) and f.suffix.lower() not in RAW]
    stems = Counter(str(file.with_suffix("")).casefold() for file in images)
    found = defaultdict(list)
    for file, owners in match_sidecars(paths, files, TEXT if suffix in TEXT else (suffix,)).items():
        for image in owners:
            found[image].append(file)

    def place(path: Path) -> Path:
        shared = stems[str(path.with_suffix("")).casefold()] > 1
        return Path(f"{path}{suffix}") if shared else path.with_suffix(suffix)

    return {path: found[path] or [place(path)] for path in paths}


def sidecar_rows(
    images: list[Path], files: list[Path], options: ReadOptions, findings: Findings
) -> Iterator[Row]:
    """A row for each image, which is named by its whole path."""
    texts = _sidecars(images, files, TEXT, findings)
    rows = dict(_text_rows(texts, options, findings))
    bare = [image for image in images if image not in rows]
    for image, found in _sidecars(bare, files, (".json",), findings).items():
        rows[image] = Row(str(found[0]), image, [_json_captions(one, options) for one in found])
    bare = [image for image in images if image not in rows or not any(rows[image].captions)]
    # Where text files hold the captions, those inside other images are in some agency's style.
    if all(row.draft for image, row in rows.items() if image in texts):
        rows |= dict(_embedded_rows(bare, files, options, findings))
    else:
        ignored = replace(options, encoding="latin-1", encodings=())
        for image, row in _embedded_rows(bare[:_SAMPLED], [], ignored, findings):
            if any(row.captions):
                findings.remark("captions inside images, not read beside text sidecars", str(image))
    return (rows.get(image, Row(str(image), image, [])) for image in images)


def _sidecars(
    images: list[Path], files: list[Path], suffixes: tuple[str, ...], findings: Findings
) -> dict[Path, list[Path]]:
    from fairseq_fsic.readers.copies import same_picture

    found, matched = defaultdict(list), match_sidecars(images, files, suffixes)
    served = {owners[0] for owners in matched.values() if len(owners) == 1}
    for file, owners in matched.items():
        owners = [image for image in owners if len(owners) == 1 or image not in served] or owners
        if not owners and suffixes == TEXT:
            findings.add("captions without an image, left out", str(file))
        elif all(same_picture(owners[0], other) for other in owners[1:]):
            for image in owners:
                found[image].append(file)
        else:
            names = " or ".join(image.name + file.suffix for image in owners)
            raise InputError(f"{file}: could be for several images. Call it {names}")
    return found


def _text_rows(
    sidecars: dict[Path, list[Path]], options: ReadOptions, findings: Findings
) -> Iterator[tuple[Path, Row]]:
    ledger, texts, drafts = Ledger(), dict[Path, str](), dict[Path, str]()
    for image, files in sidecars.items():
        for file in files:
            text = options.open(file).text.strip()
            is_draft = ledger.is_ours(file) or ledger.is_draft(text, file, image)
            (drafts if is_draft and not options.accept_drafts else texts)[file] = text
    whole = options.sidecars == "whole" or (
        options.sidecars == "auto" and _are_whole(texts, findings)
    )
    for image, files in sidecars.items():
        if own := [texts[file] for file in files if file in texts]:
            captions = own if whole else [line for text in own for line in text.split("\n")]
            yield image, Row(str(files[0]), image, captions)
        else:
            draft = drafts[files[0]]
            yield image, Row(str(files[0]), image, [draft], draft=draft, literal=True)


def _are_whole(texts: dict[Path, str], findings: Findings) -> bool:
    """Is each file one caption? One tool wrote them all, so they are judged together."""
    layouts = {file: _layout(text) for file, text in texts.items() if "\n" in text}
    counts, others = Counter(layouts.values()), [f for f in layouts if layouts[f] != "lines"]
    if counts["whole"] > counts["lines"]:
        for file in layouts:
            findings.remark("sidecars of several paragraphs, each kept as one caption", str(file))
        return True
    if 4 * len(others) > len(layouts):
        raise InputError(
            f"{others[0]}: could be one caption, or a caption on each line. Say which with "
            "--sidecars whole or --sidecars lines"
        )
    for file in others:
        findings.add("sidecars that may be one caption, read by line (--sidecars)", str(file))
    return False


def _layout(text: str) -> str:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    sentences, gaps = [len(_SENTENCE_END.findall(line)) for line in lines], "\n\n" in text
    wrapped = not text[0].islower() and any(
        len(line) > 40 and not _SENTENCE_END.match(line[-1]) and after[0].islower()
        for line, after in pairwise(lines)
    )
    wrapped_list = any(line.endswith((",", "、")) for line in lines[:-1])
    if (
        wrapped_list
        or _STRUCTURE.search(text)
        or (wrapped and sentences[-1])
        or (gaps and max(sentences) > 1)
    ):
        return "whole"
    long = any(n > 1 and len(line) > _LONG_LINE for n, line in zip(sentences, lines, strict=True))
    return "unclear" if long or (gaps and any(sentences)) else "lines"


def _json_captions(path: Path, options: ReadOptions) -> list[Any]:
    captions: list[Any] = []
    for record in options.open(path).json_values():
        where, table = str(path), replace(options, text_only=True)
        if isinstance(record, dict) and (columns := find_columns(list(record), table, where)):
            captions += filter(None, columns.row(where, list(record.values())).captions)
    return captions


def _embedded_rows(
    images: list[Path], files: list[Path], options: ReadOptions, findings: Findings
) -> Iterator[tuple[Path, Row]]:
    from fairseq_fsic.readers.embedded import embedded_caption, embedded_values

    ledger, packets = Ledger(), _sidecars(images, files, (".xmp",), findings)
    for image in images:
        values = embedded_values(image) if options.fields else {}
        for file in reversed(packets.get(image, [])):
            try:
                own = xmp_values(options.open(file).content)
            except ParseError as error:
                raise InputError(f"{file}: not valid XMP: {error}") from error
            # By each text alone, as a new rating does not make a draft a person's.
            drafts = [
                n for n in own if ledger.is_ours(file) or ledger.is_draft(own[n], file, image)
            ]
            if drafts and not options.accept_drafts:
                findings.add(DRAFTS, str(file))
                own = {name: text for name, text in own.items() if name not in drafts}
            values |= own
        if options.fields:
            places = places_for(dict.fromkeys(options.fields, ""))
            texts = [values.get(places.get(field, ""), "") for field in options.fields]
            row = Row(
                str(image), image, texts, literal=True, header=Header(captions=options.fields)
            )
        else:
            text = caption_among(values) or embedded_caption(image, options.encoding_of(image))
            row = Row(str(image), image, [text], literal=True)
        yield image, row
