"""Knowing a picture again after it was saved anew, turned, slightly cropped or retouched."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.images import as_jpeg

THUMBNAIL, FINE, COMPARED, COARSE = 128, 96, 48, 8  # pixels along a side
MOST_CROP, CROP_STEPS = 0.15, (0.04, 0.02, 0.01, 0.005, 0.002)  # of a side, at each edge
CROP_COST = 0.2  # as with enough cropping, many a simple drawing fits another
OTHER_COLOUR = 0.12  # the most that a region's shares of red, green and blue may differ
FAINT = 2.0  # of 255. Detail below this is noise, so that two plain pictures compare by colour
_TURNS = (None, Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)


def thumbnail_of(file: Path) -> bytes:
    """Empty if it cannot be read."""
    try:
        return as_jpeg(file, THUMBNAIL)
    except InputError:
        return b""


def nearest(old: Sequence[bytes], new: Sequence[bytes], count: int) -> list[list[int]]:
    """For each old thumbnail, the new ones that are worth comparing closely."""
    theirs = np.stack([_outline(_opened(one)) for one in new])
    found = []
    for one in map(_opened, old):
        likeness = (theirs @ np.stack([_outline(_turned(one, turn)) for turn in _TURNS]).T).max(1)
        found.append(np.argsort(-likeness)[:count].tolist())
    return found


def resemblance(old: bytes, new: bytes) -> float:
    """Up to 1: the correlation of their detail, once the old one is turned and cropped to fit."""
    before, after = _opened(old), _opened(new)
    outline = _outline(after)
    turned = [_turned(before, turn) for turn in _TURNS]
    before = max(turned, key=lambda one: round(float(_outline(one) @ outline), 2))
    grey, wanted = before.convert("L"), _detail(after.convert("L"), np.zeros(4))
    crop, best = np.zeros(4), _correlation(_detail(grey, np.zeros(4)), wanted)
    sides = (*np.eye(4), np.array([1, 0, 1, 0]), np.array([0, 1, 0, 1]), np.ones(4))
    moves = [sign * edges for edges in sides for sign in (1, -1)]
    for step in CROP_STEPS:
        while best < 0.998:
            tries = [(crop + step * move).clip(0, MOST_CROP) for move in moves]
            scores = [_correlation(_detail(grey, one), wanted) for one in tries]
            if max(scores) <= best:
                break
            crop, best = tries[int(np.argmax(scores))], max(scores)
    # Pages of one layout differ only in their finest detail, which also suffers more from saving.
    fine = _correlation(_detail(grey, crop, FINE), _detail(after.convert("L"), np.zeros(4), FINE))
    best = min(best, fine + 0.05) - CROP_COST * crop.sum()
    is_other_colour = abs(_tints(before, crop) - _tints(after, np.zeros(4))).max() > OTHER_COLOUR
    return best * 0.8 if is_other_colour else best


def _opened(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail)).convert("RGB")


def _turned(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return image if turn is None else image.transpose(turn)


def _shrunk(image: Image.Image, side: int, crop: np.ndarray) -> Image.Image:
    (left, top, right, bottom), (width, height) = crop, image.size
    box = (left * width, top * height, (1 - right) * width, (1 - bottom) * height)
    return image.resize((side, side), Image.Resampling.BILINEAR, box)


def _outline(image: Image.Image) -> np.ndarray:
    values = np.asarray(_shrunk(image, COARSE, np.zeros(4)), np.float32).ravel()
    values = values - values.mean()
    return values / (np.linalg.norm(values) + 1e-6)


def _detail(grey: Image.Image, crop: np.ndarray, side: int = COMPARED) -> np.ndarray:
    small = _shrunk(grey, side, crop)
    blurred = small.filter(ImageFilter.BoxBlur(3 if side == COMPARED else 1))
    return (np.asarray(small, np.float32) - np.asarray(blurred, np.float32)).ravel()


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    floor = FAINT**2 * len(first)
    return float(
        (first @ second + floor) / np.sqrt((first @ first + floor) * (second @ second + floor))
    )


def _tints(image: Image.Image, crop: np.ndarray) -> np.ndarray:
    """They stay the same when it is brightened."""
    colours = np.asarray(_shrunk(image, COARSE, crop), np.float32) + 20
    return colours / colours.sum(2, keepdims=True)
