"""Receives a file's bytes into a scratch file, so that its size costs no memory."""

import errno
import hashlib
import shutil
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from shortlist.gate.calls import Call
from shortlist.reading.formats import FORMATS, suffix_of
from shortlist.resilience.work import in_thread
from shortlist.v1.file_pb2 import PutFileRequest
from shortlist.values.checkpoints import QUICK_SIZE
from shortlist.values.errors import DiskFullError, InvalidArgumentError, TooLargeError
from shortlist.values.limits import MIB


@dataclass(frozen=True, slots=True)
class Upload:
    """`spool` is where its passages may be put."""

    file: Path
    spool: Path
    size: int
    checksum: str


class Uploads:
    """A scratch file's name is random, with only a known extension: the caller's path never reaches the disk."""

    def __init__(self, folder: Path, largest_document: int) -> None:
        self._folder = folder.absolute()
        self._largest_document = largest_document
        # What a server that was killed left behind.
        shutil.rmtree(folder, ignore_errors=True)

    @asynccontextmanager
    async def receiving(self, first: PutFileRequest, call: Call) -> AsyncIterator[Upload]:
        if (suffix := suffix_of(first.path)) not in FORMATS:
            raise InvalidArgumentError(
                f"this kind of file is not supported; use one of {' '.join(FORMATS)}", field="path"
            )
        spool = self._folder / uuid.uuid4().hex
        file = spool.with_suffix(suffix)
        try:
            yield Upload(file, spool, *await self._write(file, first, call))
        finally:
            file.unlink(missing_ok=True)
            spool.unlink(missing_ok=True)

    async def _write(self, path: Path, first: PutFileRequest, call: Call) -> tuple[int, str]:
        promised = first.size if first.HasField("size") else None
        digest, size = hashlib.sha256(), 0
        content: bytes | None = first.content

        def write(content: bytes) -> None:
            digest.update(content)
            file.write(content)

        try:
            self._folder.mkdir(0o700, exist_ok=True)
            with path.open("wb") as file:
                while content is not None:
                    self._check_size(path, max(size := size + len(content), promised or 0))
                    if len(content) <= QUICK_SIZE:
                        write(content)
                    else:
                        await in_thread(write, content)
                    content = await call.arrival.more_content(call.claim)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise DiskFullError("the server's disk is full, or refuses writes; nothing was lost") from None
            raise
        if promised not in (None, size):
            raise InvalidArgumentError(f"is {promised:,}, but {size:,} bytes were sent", field="size")
        return size, digest.hexdigest()

    def _check_size(self, path: Path, size: int) -> None:
        if FORMATS[path.suffix].reader and size > self._largest_document:
            raise TooLargeError(f"the file is over {self._largest_document // MIB:,} MiB, which is server.max_file_mib")
        # Its passages need at least as much room again.
        if size > MIB and size > shutil.disk_usage(self._folder).free:
            raise DiskFullError("the server's disk has too little room for this file; nothing was lost")
