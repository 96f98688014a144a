"""Makes the calls of a plan, several at a time. A file that fails holds up no other."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from typing import BinaryIO

import grpc

from shortlist.client import error_reason, field_violation
from shortlist.mirror.plan import UNREADABLE, Plan, Put
from shortlist.mirror.remote import RemoteFiles
from shortlist.mirror.report import Report
from shortlist.v1 import file_pb2 as pb
from shortlist.values.files import TAKEN_ID

# Small files share the server's commits. Large ones only need to keep its readers busy.
_AT_ONCE, _LARGE_AT_ONCE = 64, 4
_PART_BYTES = 512 * 1024
_PROGRESS_EVERY_S = 0.5
_FIELDS_OF_A_FILE = ("content", "path", "move_to", "size", "url", "tenant")
_REASONS_OF_A_FILE = ("REQUEST_TOO_LARGE", "DEPENDENCY_REJECTED")
_LINE = re.compile(r"(?:line (\d+): )?(.*)", re.DOTALL)


class Applier:
    """`named` are the files that may be links. `stored` has each record that a call has changed."""

    def __init__(self, remote: RemoteFiles, plan: Plan, named: set[str], report: Report) -> None:
        self.stored: dict[str, pb.File] = {}
        self._remote, self._plan, self._named, self._report = remote, plan, named, report
        self._lock = threading.Lock()
        self._large = threading.Semaphore(_LARGE_AT_ONCE)
        self._contested: list[Put] = []
        self._is_last_try = len(plan.puts) < 2
        self._outage: grpc.RpcError | None = None
        self._sizes = {put.request.path: put.file.size for put in plan.puts}
        self._done = self._bytes_done = 0

    def run(self) -> None:
        self._each(self._update, self._plan.updates)
        self._each(self._delete, self._plan.deletes)
        self._each(self._put, self._plan.puts)
        # A row that has moved between files can take its id once the other file has let it go.
        self._is_last_try = True
        for put in sorted(self._contested, key=lambda put: put.request.path):
            self._put(put)
        if self._outage:
            raise self._outage

    def _each[T](self, work: Callable[[T], None], items: Sequence[T]) -> None:
        waiting, is_stopped = iter(items), threading.Event()

        def take_turns() -> None:
            for item in waiting:
                if not is_stopped.is_set():
                    work(item)

        threads = ThreadPoolExecutor(_AT_ONCE)
        running = {threads.submit(take_turns) for _ in items[:_AT_ONCE]}
        try:
            while running:
                done, running = wait(running, _PROGRESS_EVERY_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                self._show_progress()
        finally:
            # The calls under way end when the connection is closed.
            is_stopped.set()
            threads.shutdown(wait=False)

    def _update(self, request: pb.UpdateFileRequest) -> None:
        try:
            self._count(self._remote.update(request))
        except grpc.RpcError as error:
            path = request.move_to or request.path
            self._fail(path, path, error)
            if request.move_to:
                # It leaves its old place all the same, once its restriction is noted at the new one.
                with suppress(grpc.RpcError):
                    request.path, old, request.move_to, request.terms.only_narrows = path, request.path, "", True
                    self._remote.update(request)
                    self._delete(old)

    def _delete(self, path: str) -> None:
        try:
            removed = self._remote.delete(path)
        except grpc.RpcError as error:
            self._fail(path, path, error)
        else:
            with self._lock:
                self._report.removed += removed

    def _put(self, put: Put) -> None:
        path, problem = put.request.path, None
        try:
            if not self._outage:
                with self._large if put.file.size > _PART_BYTES else nullcontext():
                    self._finish(put, self._send(put))
        except OSError as error:
            problem = self._problem(path, put.file.disk, str(error.strerror))
        except grpc.RpcError as error:
            if TAKEN_ID in (error.details() or "") and not self._is_last_try:
                self._contested.append(put)
                return
            problem = self._fail(path, put.file.disk, error)
        if problem or (self._outage and put.narrowing.principals and path not in self.stored):
            put.narrowing.MergeFrom(pb.UpdateFileRequest(problem=problem))
            try:
                self._count(self._remote.update(put.narrowing))
            except grpc.RpcError as error:
                self._outage = self._outage or (None if _is_about_the_file(error) else error)
        with self._lock:
            self._done, self._bytes_done = self._done + 1, self._bytes_done + put.file.size

    def _send(self, put: Put) -> pb.PutFileResponse:
        flags = 0 if put.request.path in self._named else os.O_NOFOLLOW
        with open(put.file.disk, "rb", opener=lambda name, usual: os.open(name, usual | flags)) as file:
            first = pb.PutFileRequest(size=os.fstat(file.fileno()).st_size)
            first.MergeFrom(put.request)
            first.content = file.read(min(first.size, _PART_BYTES))
            return self._remote.put(first, lambda: _rest(file, len(first.content), first.size))

    def _finish(self, put: Put, reply: pb.PutFileResponse) -> None:
        self._count(reply)
        if not self._is_last_try and any(TAKEN_ID in problem.message for problem in reply.file.problems):
            self._contested.append(put)
            return
        with self._lock:
            for note in reply.file.notes:
                self._report.say(f"{put.file.disk}: {note}")
            for problem in reply.file.problems:
                self._report.problem(put.file.disk, problem.message, problem.line)
            if not (reply.file.passages or put.request.terms.only_narrows):
                self._report.skip(put.file.disk, "it has no text")

    def _count(self, reply: pb.PutFileResponse | pb.UpdateFileResponse) -> None:
        with self._lock:
            self.stored[reply.file.path] = reply.file
            self._report.embedded += reply.embedded
            self._report.removed += reply.removed

    def _fail(self, path: str, shown_as: str, error: grpc.RpcError) -> pb.FileProblem | None:
        """An error that is not about this file would meet every other, so no more files are sent."""
        if not _is_about_the_file(error):
            self._outage = self._outage or error
            return None
        violation = field_violation(error)
        return self._problem(
            path, shown_as, violation.description if violation.field in ("content", "path") else error.details() or ""
        )

    def _problem(self, path: str, shown_as: str, cause: str) -> pb.FileProblem:
        parts = _LINE.fullmatch(cause)
        assert parts
        problem = pb.FileProblem(line=int(parts[1] or 0), message=parts[2])
        with self._lock:
            self._report.outcomes[path] = UNREADABLE
            self._report.problem(shown_as, problem.message, problem.line)
        return problem

    def _show_progress(self) -> None:
        if self._report.on_progress and self._sizes:
            under_way = sum(self._sizes.get(path, 0) * share for path, share in self._remote.progress().items())
            share = (self._bytes_done + under_way) / (sum(self._sizes.values()) or 1)
            self._report.on_progress(f"{min(self._done, len(self._sizes)):,} of {len(self._sizes):,} files", share)


def _is_about_the_file(error: grpc.RpcError) -> bool:
    return field_violation(error).field in _FIELDS_OF_A_FILE or error_reason(error) in _REASONS_OF_A_FILE


def _rest(file: BinaryIO, start: int, size: int) -> Iterator[pb.PutFileRequest]:
    """If it cannot be read to its end, the server finds it too short."""
    with suppress(OSError, ValueError):
        while start < size and (content := os.pread(file.fileno(), min(size - start, _PART_BYTES), start)):
            yield pb.PutFileRequest(content=content)
            start += len(content)
