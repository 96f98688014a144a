"""Has glibc ask for huge pages. It reads that setting only as a process starts, so the process starts again.

gRPC copies each message on the event loop. With ordinary pages, taking fresh memory for a 64 MiB one holds every other
call up for 100 ms, and with huge pages for a third of that.
"""

import os
import platform
import sys

_VARIABLE, _SETTING = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def restart_with_huge_pages() -> None:
    tunables = os.environ.get(_VARIABLE, "")
    if _SETTING not in tunables and platform.libc_ver()[0] == "glibc":
        os.environ[_VARIABLE] = f"{tunables}:{_SETTING}=1".removeprefix(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
