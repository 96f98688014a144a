"""Gives memory that large requests have finished with back to the system."""

import ctypes
import gc

# Only glibc has it, and only glibc holds on to so much.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_free_memory() -> None:
    # A cancelled task leaves cycles, and the collector counts objects, not their size, so it may not come for hours.
    gc.collect()
    if _malloc_trim:
        _malloc_trim(0)
