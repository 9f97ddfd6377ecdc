"""By default glibc returns each large tensor to the kernel, and pays page faults for the next."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)  # the most that it allows
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
