"""The process that parses binary formats. It reads requests from its input until that ends."""

import os
import pickle
import pkgutil
import resource
import signal
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from shortlist.ingest.stats import NEEDS_PASSWORD, BadInputError
from shortlist.values.limits import MIB

_MAX_UNPACKED_BYTES = 2_048 * MIB
# Office files shrink by up to about 30 times, and small ones by more.
_MAX_EXPANSION = 200
_HARMLESS_BYTES = 64 * MIB
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED_PACKAGE = "EncryptedPackage".encode("utf-16-le")


def serve(memory_bytes: int) -> None:
    # Only replies may go to the parent, whatever a parser prints.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(EOFError):
        while True:
            reader, subject, seconds = pickle.load(sys.stdin.buffer)
            # With no handler, this ends the process even inside a parser's native code.
            signal.alarm(seconds)
            reply = _read(reader, subject)
            signal.alarm(0)
            pickle.dump(reply, replies)
            replies.flush()


def _read(reader: str, subject: Path | str) -> object:
    read = pkgutil.resolve_name(reader)
    try:
        if isinstance(subject, Path):
            _check_container(subject)
        return read(subject)
    except (BadInputError, MemoryError) as error:
        return error
    except OSError as error:
        return BadInputError(str(error.strerror or "it is damaged"))
    except Exception as error:
        # A parser's message may quote the document.
        return BadInputError(f"it is damaged, or is not what its name says ({type(error).__name__})")


def _check_container(path: Path) -> None:
    if not (size := path.stat().st_size):
        raise BadInputError("the file is empty")
    with path.open("rb") as file:
        if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE and _ENCRYPTED_PACKAGE in file.read():
            raise BadInputError(NEEDS_PASSWORD)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > min(max(size * _MAX_EXPANSION, _HARMLESS_BYTES), _MAX_UNPACKED_BYTES):
            raise BadInputError(f"it is an archive that would expand to {unpacked // MIB:,} MiB")


if __name__ == "__main__":
    serve(int(sys.argv[1]))
