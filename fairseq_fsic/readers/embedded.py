"""The caption that a photo manager wrote into an image, or into an XMP file beside it."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from PIL import ExifTags, Image, IptcImagePlugin

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers import images  # noqa: F401 (it teaches Pillow HEIC)

_XMP = (
    "{http://purl.org/dc/elements/1.1/}description",
    "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}AltTextAccessibility",
    "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}ExtDescrAccessibility",
)
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_IPTC_CAPTION, _IPTC_CHARSET, _IPTC_UTF8 = (2, 120), (1, 90), b"\x1b%G"
_BY_CAMERA = re.compile(
    r"[A-Z <>]*DIGITAL CAMERA[ >]*|SONY DSC|SAMSUNG( \w+)*|DCIM[\\/\d].*|Exif_JPEG\w*|default"
    r"|Created with GIMP|Screenshot|cof|dav|mde|sdr|nor|ptr|rbt|hdr|oznor|bty|btf|edf|fbt|smart"
)


def xmp_caption(packet: bytes | str) -> str:
    root = ElementTree.fromstring(packet.strip(b"\0 \n") if isinstance(packet, bytes) else packet)
    for name in _XMP:
        texts = [part for field in root.iter(name) for part in field.iter()]
        texts.sort(key=lambda part: part.get(_LANGUAGE) != "x-default")
        found = [part.text for part in texts] + [part.get(name) for part in root.iter()]
        if caption := next((text for text in found if text and text.strip()), ""):
            return "" if _BY_CAMERA.fullmatch(caption.strip()) else caption
    return ""


def embedded_caption(path: Path, encoding: str) -> str:
    """From XMP, IPTC or EXIF, in that order. The last two are in `encoding` unless they say."""
    for field in _fields(path):
        try:
            text = field.decode(encoding) if isinstance(field, bytes) else field
        except UnicodeDecodeError:
            flag = shlex.quote(f"{path.parent}=cp1252")
            raise InputError(
                f"{path}: its caption is not {encoding}. Name the encoding, as in --encoding {flag}"
            ) from None
        if (text := text.strip("\0 \r\n")) and not _BY_CAMERA.fullmatch(text):
            return text
    return ""


def _fields(path: Path) -> list[bytes | str]:
    found: list[bytes | str] = []
    # The data check names an image that cannot be opened. One damaged block spares the others.
    with suppress(Exception), Image.open(path) as image:
        exif = image.getexif()  # for a PNG, this also reads the text that follows the pixels
        with suppress(KeyError, ElementTree.ParseError):
            found.append(xmp_caption(image.info["xmp"]))
        with suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(image) or {}
            if isinstance(text := iptc.get(_IPTC_CAPTION), bytes):
                found.append(text.decode() if iptc.get(_IPTC_CHARSET) == _IPTC_UTF8 else text)
        found.append(image.info.get("Description", ""))
        # Pillow reads the bytes of an EXIF string as Latin-1, whatever they are.
        found.append(exif.get(ExifTags.Base.ImageDescription, "").encode("latin-1"))
    return found
