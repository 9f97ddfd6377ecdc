"""Making the management of memory cheaper."""

import ctypes
import gc
import mmap
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """By default glibc returns a large tensor to the kernel, and pays page faults for the next."""
    if platform.libc_ver()[0] == "glibc":
        # torch then asks for huge pages, which cuts the kernel's time in loading a model.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)  # the most that glibc allows
        libc.mallopt(_TRIM_THRESHOLD, 2**30)


def keep_few_kernels() -> None:
    """oneDNN would keep one for each of 1,024 shapes, though a search's seldom come again.

    This counts only before the process's first product.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


def return_freed_memory() -> None:
    """After loading, whose leftovers no later tensor would fill."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def discard(address: int, size: int) -> None:
    """Memory that is never read again. A mapped file's pages stay as long as any is in use."""
    first = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
    whole_pages = (address + size - first) // mmap.PAGESIZE * mmap.PAGESIZE
    if platform.libc_ver()[0] == "glibc" and whole_pages > 0:
        ctypes.CDLL(None).madvise(*map(ctypes.c_size_t, (first, whole_pages)), mmap.MADV_DONTNEED)


def collect_seldom() -> None:
    """Python would search torch's many objects for garbage again and again as they are imported."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
