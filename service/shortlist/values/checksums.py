"""Tells whether a derived file is still as it was written."""

import os
import zlib
from pathlib import Path

_READ_BYTES = 1024 * 1024


def crc_of(path: Path, length: int | None = None) -> int:
    """CRC-32 of a file, or of its first `length` bytes."""
    crc, left = 0, path.stat().st_size if length is None else length
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, _READ_BYTES))):
            crc, left = zlib.crc32(chunk, crc), left - len(chunk)
    return crc


def seal(seal_file: Path, files: list[Path]) -> None:
    """Flushes the files to disk, and then records their checksums."""
    for path in files:
        _flush(path)
    seal_file.write_text(_checksums(files))
    _flush(seal_file)


def is_sealed(seal_file: Path, files: list[Path]) -> bool:
    try:
        return seal_file.read_bytes() == _checksums(files).encode()
    except OSError:
        return False


def _checksums(files: list[Path]) -> str:
    return "".join(f"{crc_of(path):08x} {path.name}\n" for path in files)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
