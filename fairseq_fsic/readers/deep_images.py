"""Images that Pillow would misread or cannot open: more than 8 bits in colour, and JPEG XL."""

import io

import numpy as np
from PIL import Image

_BITS_PER_SAMPLE = 258  # a tag of TIFF
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")


def is_deep(image: Image.Image, start: bytes) -> bool:
    """Pillow keeps only the high byte of such colours, so 12 bits in 16 come out nearly black."""
    if image.format == "PNG":
        return start[24] == 16 and not image.mode.startswith("I")
    bits = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (8,))
    return image.format == "TIFF" and max(bits) > 8 and image.mode.startswith("RGB")


def decode_deep(content: bytes, most_pixels: int) -> Image.Image | None:
    """In 8 bits. None if it is of no such kind."""
    import imagecodecs
    import tifffile

    if content.startswith(_JPEG_XL):
        values = imagecodecs.jpegxl_decode(content, index=0)
    elif content.startswith(b"\x89PNG"):
        values = imagecodecs.png_decode(content)
    elif content.startswith((b"II*", b"MM\0", b"II+")):
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            page = file.pages.first
            if page.imagewidth * page.imagelength > most_pixels:
                raise Image.DecompressionBombError
            values = page.asarray()
            values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    else:
        return None
    values = np.atleast_3d(values)
    colours = 3 if values.shape[2] > 2 else 1
    bands = (values[..., :colours], values[..., colours : colours + 1])  # and any transparency
    parts = [eight_bits(part, *levels(part)) for part in bands if part.size]
    joined = np.concatenate(parts, 2)
    return Image.fromarray(joined[..., 0] if joined.shape[2] == 1 else joined)


def levels(values: np.ndarray) -> tuple[float, float]:
    """Black and white. Cameras store 10, 12 or 14 bits in 16, and scanners go below zero."""
    finite = np.isfinite(values)
    darkest, brightest = (float(end(values, initial=0, where=finite)) for end in (np.min, np.max))
    if darkest < -0.1 * brightest:
        return darkest, float(values.max(initial=darkest, where=finite))
    scales = [1.0] if values.dtype.kind == "f" else [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]
    return 0, next((scale for scale in scales if scale >= brightest), brightest)


def eight_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    shares = (np.nan_to_num(values.astype(np.float32)) - black) / (white - black or 1)
    return (255 * shares.clip(0, 1)).round().astype(np.uint8)
