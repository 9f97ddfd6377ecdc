"""Do two files show the same picture, though one was resized or saved in another format?"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.images import load_image

COARSE, FINE = 4, 48  # sides of the miniatures that are compared
# The largest differences, of 255: in a colour's mean, in a coarse pixel, and in the fine pixels on
# average and at most. Saving a photograph again as a small, poor JPEG stays within them.
TINT, COARSE_GAP, MEAN_GAP, FINE_GAP = 2.5, 10, 3.0, 24


def miniature(image: Image.Image, side: int = COARSE) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), dtype=np.int16)


def same_picture(first: Path, second: Path) -> bool:
    try:
        return _alike(_fine(first), _fine(second))
    except InputError:
        return False


def copies_among(
    paths: Sequence[Path], coarse: np.ndarray, count: int
) -> Iterator[tuple[int, int]]:
    """Pairs (original, copy) of positions, where the original is one of the first `count`."""
    tints = coarse.mean((1, 2))
    order = tints[:, 1].argsort()
    greens, fine = tints[order, 1], lru_cache(10_000)(_fine)
    taken = np.zeros(len(paths), bool)
    for i in (i for i in range(count) if not taken[i]):
        near = order[slice(*greens.searchsorted([tints[i, 1] - TINT, tints[i, 1] + TINT]))]
        near = near[(near > i) & ~taken[near] & (abs(tints[near] - tints[i]).max(1) <= TINT)]
        for j in near[abs(coarse[near] - coarse[i]).max((1, 2, 3), initial=0) <= COARSE_GAP]:
            if _alike(fine(paths[i]), fine(paths[j])):
                taken[j] = True
                yield i, int(j)


def _fine(path: Path) -> np.ndarray:
    return miniature(load_image(path, 4 * FINE), FINE)


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    gaps = (first - second).mean(2)  # in brightness, as JPEG blurs the colours
    tint = abs((first - second).mean((0, 1))).max()
    colours = abs(first - second).max() <= 3 * FINE_GAP
    return tint <= TINT and colours and abs(gaps).mean() <= MEAN_GAP and abs(gaps).max() <= FINE_GAP
