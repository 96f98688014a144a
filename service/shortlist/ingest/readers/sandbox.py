"""Runs readers in another process, within limits on time and memory, so that no file can hang or end an ingest."""

import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from shortlist.ingest.readers.blocks import Content
from shortlist.ingest.stats import BadInputError
from shortlist.values import limits

_MEMORY_BYTES = 4_096 * limits.MIB
_SECONDS = 60
_MORE_SECONDS_PER_MIB = 10


class Sandbox:
    """One process serves file after file. It is started when first needed, and again after a file has ended it."""

    def __init__(self, seconds: int = _SECONDS, memory_bytes: int = _MEMORY_BYTES) -> None:
        self._seconds = seconds
        self._memory_bytes = memory_bytes
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, reader: str, subject: Path | str) -> Content:
        """`reader` names a function, as `module:name`, that takes the file or its text."""
        size = subject.stat().st_size if isinstance(subject, Path) else len(subject)
        seconds = self._seconds + size * _MORE_SECONDS_PER_MIB // limits.MIB
        process = self._process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        too_large = f"needs over {self._memory_bytes // limits.MIB:,} MiB of memory"
        try:
            pickle.dump((reader, subject, seconds), process.stdin)
            process.stdin.flush()
            reply: Content | Exception = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = process.wait()
            self.close()
            if status == -signal.SIGALRM:
                raise BadInputError(f"reading it takes over {seconds} s") from None
            raise BadInputError(f"its reader failed (status {status}): it is damaged, or {too_large}") from None
        if isinstance(reply, Exception):
            raise BadInputError(f"reading it {too_large}") if isinstance(reply, MemoryError) else reply
        return reply

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass

    def _start(self) -> subprocess.Popen[bytes]:
        # -P, or a file in the working folder could stand in for a module.
        command = [sys.executable, "-P", "-m", "shortlist.ingest.readers.worker", str(self._memory_bytes)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
