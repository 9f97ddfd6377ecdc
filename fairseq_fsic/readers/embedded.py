"""The caption that a photo manager wrote into an image, or into an XMP file beside it."""

import shlex
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from PIL import ExifTags, Image, IptcImagePlugin

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.images import pillow_settings
from fairseq_fsic.readers.xmp import BY_CAMERA, caption_among, xmp_values

_IPTC_CAPTION, _IPTC_CHARSET, _IPTC_UTF8 = (2, 120), (1, 90), b"\x1b%G"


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
        if (text := text.strip("\0 \r\n")) and not BY_CAMERA.fullmatch(text):
            return text
    return ""


def embedded_values(path: Path) -> dict[str, str]:
    """Those of its XMP, by place."""
    with suppress(Exception), pillow_settings(), Image.open(path) as image:
        image.getexif()  # for a PNG, this also reads the text that follows the pixels
        return xmp_values(image.info["xmp"])
    return {}


def _fields(path: Path) -> list[bytes | str]:
    found: list[bytes | str] = []
    # The data check names an image that cannot be opened. One damaged block spares the others.
    with suppress(Exception), pillow_settings(), Image.open(path) as image:
        exif = image.getexif()  # for a PNG, this also reads the text that follows the pixels
        with suppress(KeyError, ElementTree.ParseError):
            found.append(caption_among(xmp_values(image.info["xmp"])))
        with suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(image) or {}
            if isinstance(text := iptc.get(_IPTC_CAPTION), bytes):
                found.append(text.decode() if iptc.get(_IPTC_CHARSET) == _IPTC_UTF8 else text)
        found.append(image.info.get("Description", ""))
        # Pillow reads the bytes of an EXIF string as Latin-1, whatever they are.
        found.append(exif.get(ExifTags.Base.ImageDescription, "").encode("latin-1"))
    return found
