"""Memory allocator tuning for block-wise processing."""

from functools import cache

import numpy as np


@cache
def tune_allocator() -> None:
    """Raise glibc's dynamic mmap threshold, once per process, by allocating and freeing 24 MB.

    glibc then stops returning smaller allocations to the system, so each block of rows reuses the memory of
    the previous one. The pages are never touched, and other allocators are unaffected.
    """
    np.empty(24_000_000, np.uint8)
