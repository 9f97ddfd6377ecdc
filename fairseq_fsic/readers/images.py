"""The one image loader, for training and for captioning."""

import hashlib
import io
import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.identity import Preprocessing
from fairseq_fsic.readers.deep_images import decode_deep, eight_bits, is_deep, levels
from fairseq_fsic.readers.folders import ARCHIVES, RAW

Picture = str | Path | bytes | Image.Image
MAX_PIXELS = 80_000_000  # as decoded: a JPEG is decoded at down to an eighth of its side
MAX_JPEG_PIXELS = 400_000_000
MAX_SIDE = 65_535  # as in a JPEG. Scaling needs memory for each pixel of a side
LARGE = 8_000_000  # pixels; threads take turns with such images, which keeps memory flat
MOST_SIDE = 2000  # that a caller can ask a large JPEG to keep
_ORIENTATION = ExifTags.Base.Orientation
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_TURN = threading.Lock()
_TO_UPRIGHT = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))  # by EXIF's number


class _PillowSettings:
    """Pillow's are the whole process's, so ours hold only while some thread opens a file."""

    def __init__(self) -> None:
        self._turn, self._users, self._restore = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._turn:
            if not self._users:
                self._apply()
            self._users += 1
        try:
            yield
        finally:
            with self._turn:
                self._users -= 1
                if not self._users:
                    self._restore.close()

    def _apply(self) -> None:
        _formats()
        self._restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS // 2  # it refuses twice this. Our limits follow
        self._restore.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
        warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # damaged EXIF blocks


pillow_settings = _PillowSettings()


def load_image(source: Picture, side: int) -> Image.Image:
    """Upright RGB. `side` is what the caller will shrink it to, so a large image comes smaller."""
    if isinstance(source, Image.Image):
        return _plain(source, side)
    with _opened(source if isinstance(source, bytes) else Path(source), 3 * side // 2) as image:
        return _plain(image, side)


def load_square(source: Picture, steps: Preprocessing) -> np.ndarray:
    return as_square(load_image(source, steps.size), steps)


def as_square(image: Image.Image, steps: Preprocessing) -> np.ndarray:
    """An encoder's input, [S, S, 3]."""
    size, method = (steps.size, steps.size), Image.Resampling[steps.interpolation.upper()]
    return np.asarray(
        ImageOps.fit(image, size, method) if steps.crop else image.resize(size, method)
    )


def as_jpeg(source: Picture, side: int, rough: bool = False) -> bytes:
    """Upright, no larger than `side`, and without its metadata.

    A `rough` one may be a quarter smaller, which lets a JPEG be decoded several times as fast.
    """
    image, file = load_image(source, side // 2 if rough else side), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "jpeg", quality=85)
    return file.getvalue()


def file_digest(path: Path) -> str:
    return bytes_digest(path.read_bytes())


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def _opened(source: Path | bytes, side: int) -> Iterator[Image.Image]:
    name, suffix = (source, source.suffix.lower()) if isinstance(source, Path) else ("bytes", "")
    if suffix in RAW:  # some would open as a TIFF, and give their tiny preview
        raise InputError(f"{name}: a camera's raw file. Export it as a JPEG")
    try:
        file = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
        with file, pillow_settings():
            image = _open(file, side)
            with _TURN if image.width * image.height > LARGE else nullcontext():
                yield _loaded(image, file, side)
                image.close()
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS:,} pixels, or {MAX_JPEG_PIXELS:,} in a JPEG"
        limits += f", or {MAX_SIDE:,} along a side"
        raise InputError(f"{name}: more than {limits}") from None
    except UnidentifiedImageError:
        advice = ". Unpack the archive, and give its folder" if suffix in ARCHIVES else ""
        raise InputError(f"{name}: not an image that Pillow can read{advice}") from None
    except Exception as error:  # on a damaged file, Pillow's decoders raise all kinds
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


@cache
def _formats() -> list[str]:
    """Not those for which Pillow would hand the file to another program."""
    with suppress(ImportError):  # an export's users may lack it
        import_module("pi_heif").register_heif_opener()
    Image.init()
    return [name for name in Image.ID if name not in ("EPS", "WMF")]


def _open(file: BinaryIO, side: int) -> Image.Image:
    """A JPEG at the smallest scale that leaves it `side` pixels each way."""
    start = file.read(32).ljust(32)
    try:
        image = Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        file.seek(0)
        if deep := decode_deep(file.read(), MAX_PIXELS):
            return deep
        raise
    if image.width * image.height > MAX_JPEG_PIXELS or max(image.size) > MAX_SIDE:
        raise Image.DecompressionBombError
    image.draft(None, (min(side, MOST_SIDE),) * 2)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if is_deep(image, start):
        file.seek(0)
        deep = decode_deep(file.read(), MAX_PIXELS)
        assert deep
        deep.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
        return deep
    return image


def _loaded(image: Image.Image, file: BinaryIO, side: int) -> Image.Image:
    try:
        image.load()
        return image
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        # Some phones leave out a panorama's end marker. If pixels are missing too, they turn grey.
        file.seek(0)
        whole = _open(io.BytesIO(_without_trailer(file.read()) + b"\xff\xd9"), side)
        if whole.convert("RGB").getpixel((whole.width - 1, whole.height - 1)) == (128,) * 3:
            raise
        return whole


def _without_trailer(jpeg: bytes) -> bytes:
    """Up to the first marker after the pixels that no image could go on with."""
    at, scanned = 2, False
    while found := _MARKER.search(jpeg, at):
        kind = jpeg[found.end() - 1]
        if scanned and kind not in (0xC4, 0xDA, 0xDD):  # the tables and scans of a progressive one
            return jpeg[: found.start()]
        at = found.end() + int.from_bytes(jpeg[found.end() : found.end() + 2], "big")
        scanned |= kind == 0xDA
    return jpeg


def _plain(image: Image.Image, side: int) -> Image.Image:
    turn = None
    with suppress(Exception):  # a damaged EXIF block says nothing against the pixels
        turn = _TO_UPRIGHT.get(image.getexif().get(_ORIENTATION, 1))
    ends = levels(np.asarray(image)) if image.mode.startswith(("I", "F")) else None
    factor = max(1, min(image.size) // (4 * side)) if image.width * image.height > LARGE else 1
    plain = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, image.height, 256 * factor):  # in strips, as each step makes a copy
        strip = image.crop((0, top, image.width, min(top + 256 * factor, image.height)))
        plain.paste(_to_rgb(strip, ends).reduce(factor), (0, top // factor))
    return plain if turn is None else plain.transpose(turn)


def _to_rgb(image: Image.Image, ends: tuple[float, float] | None) -> Image.Image:
    if ends:  # Pillow would clip more than 8 bits
        image = Image.fromarray(eight_bits(np.asarray(image), *ends))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")
