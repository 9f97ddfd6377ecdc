"""Do two files show the same picture, though one was resized or saved in another format?"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.images import load_image

COARSE, FINE, CLOSE = 4, 48, 768  # sides of the miniatures that are compared, in turn
# The largest differences, of 255: in a colour's mean, in a coarse pixel, in the fine pixels on
# average and at most, and in a close one. Saving a photograph again as a small, poor JPEG stays
# within them, and another word on a page does not.
TINT, COARSE_GAP, MEAN_GAP, FINE_GAP, CLOSE_GAP = 2.5, 10, 3.0, 24, 48
MOST_RIVALS = 4  # of the images that look like one, only the nearest are read again


def miniature(image: Image.Image, side: int = COARSE) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), dtype=np.int16)


def same_picture(first: Path, second: Path) -> bool:
    try:
        return _alike(_fine(first), _fine(second)) and _alike_up_close(first, second)
    except InputError:
        return False


def copies_among(
    paths: Sequence[Path], coarse: np.ndarray, count: int
) -> Iterator[tuple[int, int]]:
    """Pairs (original, copy) of positions, where the original is one of the first `count`."""
    from scipy.spatial import KDTree

    points, fine = coarse.reshape(len(coarse), -1), lru_cache(1000)(_fine)
    taken = np.zeros(len(paths), bool)
    # Each original costs one search of the tree, and at most a few files.
    _, nearest = KDTree(points).query(
        points[:count], MOST_RIVALS + 1, p=np.inf, distance_upper_bound=COARSE_GAP + 0.5
    )
    for i, near in enumerate(nearest.tolist()):
        for j in () if taken[i] else (j for j in near if i < j < len(paths) and not taken[j]):
            if _alike(fine(paths[i]), fine(paths[j])) and _alike_up_close(paths[i], paths[j]):
                taken[j] = True
                yield i, j


def _fine(path: Path) -> np.ndarray:
    return miniature(load_image(path, 4 * FINE), FINE)


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    gaps = (first - second).mean(2)  # in brightness, as JPEG blurs the colours
    tint = abs((first - second).mean((0, 1))).max()
    colours = abs(first - second).max() <= 3 * FINE_GAP
    return tint <= TINT and colours and abs(gaps).mean() <= MEAN_GAP and abs(gaps).max() <= FINE_GAP


def _alike_up_close(*paths: Path) -> bool:
    """At the smaller one's size. Two pages of one layout differ only here."""
    images = [load_image(path, CLOSE).convert("L") for path in paths]
    size = [min(CLOSE, *(image.size[axis] for image in images)) for axis in range(2)]
    first, second = (
        np.asarray(image.resize(size, Image.Resampling.LANCZOS).filter(ImageFilter.GaussianBlur(1)))
        for image in images
    )
    return abs(first.astype(np.int16) - second).max() <= CLOSE_GAP
