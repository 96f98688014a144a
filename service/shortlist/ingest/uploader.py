"""Sends documents in batches, a few at a time, and traces a refused one back to its line."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import grpc

from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.tally import BadInputError, Tally
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits

# One batch is embedded while the one before it is written.
_IN_FLIGHT = 3
# Batches grow or shrink to take about this long: each costs a flush to disk, and the progress bar moves with them.
_BATCH_S = 3.0
_SMALLEST_BATCH = 32
_LARGEST_BATCH = 2_048
_BATCH_BYTES = 8 * limits.MIB
_REFUSED_DOCUMENT = re.compile(r"documents\[(\d+)\]\.(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Upload:
    path: Path
    line: int
    document: Document


@dataclass(frozen=True, slots=True)
class _Batch:
    tenant: str
    uploads: list[Upload]
    reply: "grpc.Future[pb.UpsertDocumentsResponse]"
    sent_at: float
    bytes_read: int


class Uploader:
    def __init__(self, remote: RemoteCollection, tally: Tally) -> None:
        self._remote = remote
        self._tally = tally
        self._waiting: defaultdict[str, list[Upload]] = defaultdict(list)
        self._waiting_bytes = 0
        self._in_flight: deque[_Batch] = deque()
        self._batch_size = _SMALLEST_BATCH
        self.bytes_read = 0
        self.refused_paths: set[Path] = set()

    def add(self, tenant: str, upload: Upload) -> None:
        size = upload.document.ByteSize()
        if size > limits.MESSAGE_BYTES // 2:
            self._refuse(upload, "it is far over the limit of 4 MiB; pass --split-rows")
            return
        self._waiting[tenant].append(upload)
        self._waiting_bytes += size
        if self._waiting_bytes >= _BATCH_BYTES:
            self._send_all()
        elif len(self._waiting[tenant]) >= self._batch_size:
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
        request = pb.UpsertDocumentsRequest(collection=self._remote.name, tenant=tenant, documents=documents)
        return _Batch(tenant, uploads, self._remote.index.UpsertDocuments.future(request), monotonic(), bytes_read)

    def _await_oldest(self) -> None:
        batch = self._in_flight.popleft()
        try:
            reply = batch.reply.result()
        except grpc.RpcError as error:
            refused = _REFUSED_DOCUMENT.fullmatch(error.details() or "")
            if error.code() is not grpc.StatusCode.INVALID_ARGUMENT or not refused:
                raise
            self._refuse(batch.uploads.pop(int(refused[1])), refused[2])
            self._in_flight.appendleft(self._start(batch.tenant, batch.uploads, batch.bytes_read))
            self._batch_size = _SMALLEST_BATCH
            return
        factor = 2 if monotonic() - batch.sent_at < _BATCH_S else 0.75
        self._batch_size = min(max(int(len(batch.uploads) * factor), _SMALLEST_BATCH), _LARGEST_BATCH)
        self._tally.written += reply.upserted
        self._tally.embedded += reply.embedded
        self._tally.bytes_done = batch.bytes_read
        self._tally.on_progress(self._tally)

    def _refuse(self, upload: Upload, why: str) -> None:
        self.refused_paths.add(upload.path)
        self._tally.problem(upload.path, BadInputError(why, upload.line))
