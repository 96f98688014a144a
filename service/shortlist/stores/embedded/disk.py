"""The data folder's disk: who may read it, and room to delete when it is full."""

import logging
import os
import shutil
import sqlite3
from pathlib import Path

from shortlist.values import limits

log = logging.getLogger(__name__)

_RESERVE_BYTES = 16 * limits.MIB
_RESERVE_SHARE = 1 / 4
_NEARLY_FULL_BYTES = limits.MIB
_NO_SPACE = ("No space left on device", "Disk quota exceeded", "File too large")


def keep_private(path: Path) -> None:
    mode = path.stat().st_mode
    try:
        if mode & 0o077:
            path.chmod(mode & 0o700)
    except PermissionError:
        log.warning("other users can read %s, and only its owner can change that", path, extra={"topic": path})


class Reserve:
    """A file that only takes up room. Deleting documents needs some, so a full disk could otherwise not be cleared."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"

    def hold(self) -> None:
        size = min(_RESERVE_BYTES, int(shutil.disk_usage(self._path.parent).total * _RESERVE_SHARE))
        if self._path.exists() and self._path.stat().st_size >= size:
            return
        try:
            self._path.touch(0o600)
            with self._path.open("wb") as file:
                # Random, since a file system may compress zeros to nothing.
                file.write(os.urandom(size))
        except OSError:
            self.release()
            raise

    def release(self) -> None:
        self._path.unlink(missing_ok=True)


def is_out_of_space(error: BaseException, folder: Path) -> bool:
    """tantivy reports the system's error only as text, and sometimes only that a thread of its own died."""
    return isinstance(error, sqlite3.Error | OSError | ValueError) and (
        getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
        or any(message in str(error) for message in _NO_SPACE)
        or shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES
    )
