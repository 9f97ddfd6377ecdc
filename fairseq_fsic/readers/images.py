"""The one image loader, for training and for captioning."""

import hashlib
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fairseq_fsic.encoders.identity import Preprocessing
from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.folders import ARCHIVES

Picture = str | Path | Image.Image
MAX_PIXELS = 80_000_000
LARGE = 8_000_000  # pixels; threads take turns with such images, which keeps memory flat
_TURN = threading.Lock()
_TO_UPRIGHT = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))  # by EXIF's number

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # our limit is lower
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about damaged EXIF blocks
with suppress(ImportError):  # the light install may lack it
    import_module("pillow_heif").register_heif_opener()


def load_image(source: Picture, side: int) -> Image.Image:
    """Upright RGB. `side` is what the caller will shrink it to, so a large image comes smaller."""
    if isinstance(source, Image.Image):
        return _plain(source, side)
    with _opened(Path(source), 3 * side // 2) as image:
        return _plain(image, side)


def load_square(source: Picture, steps: Preprocessing) -> np.ndarray:
    return as_square(load_image(source, steps.size), steps)


def as_square(image: Image.Image, steps: Preprocessing) -> np.ndarray:
    """An encoder's input, [S, S, 3]."""
    size, method = (steps.size, steps.size), Image.Resampling[steps.interpolation.upper()]
    return np.asarray(
        ImageOps.fit(image, size, method) if steps.crop else image.resize(size, method)
    )


def check_image(path: Path) -> str:
    """Decode the file as cheaply as possible, and return a digest of its bytes."""
    with _opened(path, 1):
        return file_digest(path)


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


@contextmanager
def _opened(path: Path, side: int) -> Iterator[Image.Image]:
    """Decoded; a JPEG at the smallest scale that leaves it `side` pixels each way."""
    too_large = InputError(f"{path}: more than {MAX_PIXELS:,} pixels")
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            image.draft(None, (side, side))
            with _TURN if image.width * image.height > LARGE else nullcontext():
                image.load()
                yield image
                image.close()
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        advice = ". Unpack the archive, and give its folder" * (path.suffix.lower() in ARCHIVES)
        raise InputError(f"{path}: not an image that Pillow can read{advice}") from None
    except Exception as error:  # on a damaged file, Pillow's decoders raise all kinds
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _plain(image: Image.Image, side: int) -> Image.Image:
    turn = None
    with suppress(Exception):  # a damaged EXIF block says nothing against the pixels
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    white = _white(image)
    factor = max(1, min(image.size) // (4 * side)) if image.width * image.height > LARGE else 1
    plain = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, image.height, 256 * factor):  # in strips, as each step makes a copy
        strip = image.crop((0, top, image.width, min(top + 256 * factor, image.height)))
        plain.paste(_to_rgb(strip, white).reduce(factor), (0, top // factor))
    return plain if turn is None else plain.transpose(turn)


def _white(image: Image.Image) -> float | None:
    """For more than 8 bits, which Pillow would clip. Cameras store 10, 12 or 14 of them in 16."""
    if not image.mode.startswith(("I", "F")):
        return None
    values = np.asarray(image)
    brightest = float(values.max(initial=0, where=np.isfinite(values)))
    scales = [1.0] if image.mode == "F" else [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]
    return next((scale for scale in scales if scale >= brightest), brightest)


def _to_rgb(image: Image.Image, white: float | None) -> Image.Image:
    if white:
        values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(0, white)
        image = Image.fromarray((values * 255 / white).round())
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")
