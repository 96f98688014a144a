"""Reads files in another process, within limits on time and memory, so that no file can hang or end the server."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from shortlist.values import limits
from shortlist.values.errors import BadInputError
from shortlist.values.files import ReadFile, ReadOptions

_MEMORY_BYTES = 4_096 * limits.MIB
_SECONDS = 60
_MORE_SECONDS_PER_MIB = 10
# The rest of the environment may hold keys.
_PASSED_ON = ("PATH", "HOME", "TMPDIR", "LANG", "LC_", "PYTHON", "LD_", "DYLD_", "OMP_", "OPENBLAS_")


class Sandbox:
    """One process serves file after file. It is started when first needed, and again after a file has ended it."""

    def __init__(self, memory_bytes: int = _MEMORY_BYTES) -> None:
        self._memory_bytes = memory_bytes
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, path: Path, options: ReadOptions, spool: Path) -> ReadFile:
        seconds = _SECONDS + path.stat().st_size * _MORE_SECONDS_PER_MIB // limits.MIB
        found: ReadFile = self.call("shortlist.reading.spooling:read_file", (path, options, spool), seconds)
        return found

    def call(self, function: str, arguments: tuple[object, ...], seconds: int) -> Any:
        """`function` is named as `module:name`."""
        process = self._running()
        assert process.stdin
        assert process.stdout
        too_large = f"needs over {self._memory_bytes // limits.MIB:,} MiB of memory"
        try:
            pickle.dump((function, arguments, seconds), process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            status = process.wait()
            self.close()
            if status == -signal.SIGALRM:
                raise BadInputError(f"reading it takes over {seconds} s") from None
            raise BadInputError(f"its reader failed (status {status}): it is damaged, or {too_large}") from None
        if isinstance(reply, Exception):
            raise BadInputError(f"reading it {too_large}") if isinstance(reply, MemoryError) else reply
        return reply

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process and self._process.poll() is None:
            return self._process
        self.close()
        # -P, or a file in the working folder could stand in for a module.
        command = [sys.executable, "-P", "-m", "shortlist.reading.worker", str(self._memory_bytes)]
        environment = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
        )
        return self._process

    def interrupt(self) -> None:
        """For another thread than the one that is reading."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass
