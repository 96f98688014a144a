"""Sends an export's documents in batches, a few at a time, and traces a refused one back to its line."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep

import grpc

from shortlist.client import OVERLOAD_WAIT_S, field_violation, overload_pause
from shortlist.mirror.remote import RemoteCollection
from shortlist.mirror.report import Report
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits

# One batch is embedded while the one before it is written.
_IN_FLIGHT = 3
# Batches grow or shrink to take about this long: each costs a flush to disk, and the progress bar moves with them.
_BATCH_S = 3.0
_SMALLEST_BATCH = 32
_LARGEST_BATCH = 2_048
_BATCH_BYTES = 4 * limits.MIB
_DOCUMENT_FIELD = re.compile(r"documents\[(?P<index>\d+)\]\.?(?P<field>.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Upload:
    line: int
    document: Document


@dataclass(frozen=True, slots=True)
class _Batch:
    tenant: str
    uploads: list[Upload]
    reply: grpc.Future[pb.UpsertDocumentsResponse]
    sent_at: float
    bytes_read: int


class Uploader:
    """Writes documents for any number of tenants. Each is stored or reported by the time that `finish` returns."""

    def __init__(self, remote: RemoteCollection, report: Report, path: Path, vector_space: str) -> None:
        self._path = path
        self._vector_space = vector_space
        self._remote = remote
        self._report = report
        self._waiting: defaultdict[str, list[Upload]] = defaultdict(list)
        self._waiting_bytes = 0
        self._in_flight: deque[_Batch] = deque()
        self._batch_size = _SMALLEST_BATCH
        self._answered_at = monotonic()
        self.bytes_read = 0

    def add(self, tenant: str, upload: Upload) -> None:
        size = upload.document.ByteSize()
        if self._waiting_bytes + size > _BATCH_BYTES:
            self._send_all()
        self._waiting[tenant].append(upload)
        self._waiting_bytes += size
        if len(self._waiting[tenant]) >= self._batch_size:
            self._send(tenant)

    def finish(self) -> None:
        """Returns once everything added so far is stored or reported."""
        self._send_all()
        while self._in_flight:
            self._await_oldest()

    def _send_all(self) -> None:
        for tenant in list(self._waiting):
            self._send(tenant)

    def _send(self, tenant: str) -> None:
        while len(self._in_flight) >= _IN_FLIGHT:
            self._await_oldest()
        uploads = self._waiting.pop(tenant)
        self._waiting_bytes -= sum(upload.document.ByteSize() for upload in uploads)
        self._in_flight.append(self._start(tenant, uploads, self.bytes_read))

    def _start(self, tenant: str, uploads: list[Upload], bytes_read: int) -> _Batch:
        documents = [upload.document for upload in uploads]
        request = pb.UpsertDocumentsRequest(
            collection=self._remote.name, tenant=tenant, documents=documents, vector_space=self._vector_space
        )
        return _Batch(tenant, uploads, self._remote.index.UpsertDocuments.future(request), monotonic(), bytes_read)

    def _await_oldest(self) -> None:
        batch = self._in_flight.popleft()
        try:
            reply = batch.reply.result()
        except grpc.RpcError as error:
            if (pause := overload_pause(error)) and monotonic() < self._answered_at + OVERLOAD_WAIT_S:
                sleep(pause)
                self._in_flight.appendleft(self._start(batch.tenant, batch.uploads, batch.bytes_read))
                return
            violation = field_violation(error)
            if not (refused := _DOCUMENT_FIELD.fullmatch(violation.field)):
                raise
            why = f"{refused['field'] or 'document'}: {violation.description}"
            self._report.problem(self._path, why, batch.uploads.pop(int(refused["index"])).line)
            self._in_flight.appendleft(self._start(batch.tenant, batch.uploads, batch.bytes_read))
            self._batch_size = _SMALLEST_BATCH
            return
        self._answered_at = monotonic()
        factor = 2 if monotonic() - batch.sent_at < _BATCH_S else 0.75
        self._batch_size = min(max(int(len(batch.uploads) * factor), _SMALLEST_BATCH), _LARGEST_BATCH)
        self._report.passages += reply.upserted
        self._report.embedded += reply.embedded
        if self._report.on_progress:
            self._report.on_progress(
                f"{self._report.passages:,} passages", batch.bytes_read / self._path.stat().st_size
            )
