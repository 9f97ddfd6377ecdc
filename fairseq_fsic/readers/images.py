"""The one image loader, for training and for captioning."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fairseq_fsic.errors import InputError

MAX_PIXELS = 80_000_000
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # our limit is lower


def load_image(source: str | Path | Image.Image, side: int) -> Image.Image:
    """Upright RGB. `side` is what the caller will shrink it to, so a JPEG can be decoded small."""
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    with _opened(Path(source)) as image:
        image.draft(None, (3 * side, 3 * side))
        return _to_rgb(ImageOps.exif_transpose(image))


def check_image(path: Path) -> str:
    """Decode the file as cheaply as possible, and return a digest of its bytes."""
    with _opened(path) as image:
        image.draft(None, (1, 1))
        image.load()
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path}: more than {MAX_PIXELS:,} pixels")
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: not an image that Pillow can read") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.asarray(image, dtype=np.float32)
        white = 1.0 if image.mode == "F" else 65535.0
        image = Image.fromarray((values.clip(0) * 255 / max(white, values.max())).round())
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")
