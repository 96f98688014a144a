"""Paths as the server has them: names with "/" between folders, the same on every machine."""

import os
import unicodedata
from collections.abc import Container, Iterator
from pathlib import Path


def name_of(path: Path | str) -> str:
    """Undecodable bytes, which protobuf would refuse, become escapes. Accents are composed, which macOS's are not."""
    return unicodedata.normalize("NFC", printable(path))


def printable(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def upwards(path: str) -> Iterator[str]:
    """The path, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_within(path: str, tops: Container[str]) -> bool:
    return any(above in tops for above in upwards(path))
