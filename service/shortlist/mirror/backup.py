"""The export format: a header line with the collection, a line for each document and record, and their counts."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Literal, TextIO

import grpc
import numpy as np
import orjson
from google.protobuf import json_format

from shortlist.client import field_violation
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.remote import RemoteCollection, RemoteFiles
from shortlist.mirror.report import Report
from shortlist.mirror.uploader import Upload, Uploader
from shortlist.reading.encodings import open_text
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.document_pb2 import Document
from shortlist.v1.file_pb2 import File, Folder
from shortlist.v1.ranking_pb2 import RankingSettings
from shortlist.values.collections import NO_EMBEDDER, default_reranker
from shortlist.values.documents import saved_content
from shortlist.values.errors import BadInputError
from shortlist.wire.documents import read_document, write_metadata

EXPORT_VERSION = 3

_START = "shortlist_export"
_END = "shortlist_export_end"
_FILE, _FOLDER, _RECORDS = "shortlist_file", "shortlist_folder", "records"
_HISTORY_FIELDS = ("has_held_restricted", "has_held_other_tenants")
_CALIBRATION_FIELDS: tuple[Literal["prior", "min_rerank_score"], ...] = ("prior", "min_rerank_score")
_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


def write_export(stream: Iterable[pb.ExportCollectionResponse], held: pb.ListTenantsResponse, output: IO[bytes]) -> int:
    count = records = 0
    for part in stream:
        if part.HasField("collection"):
            settings = json_format.MessageToDict(part.collection, preserving_proto_field_name=True)
            # These describe the running index, which a restore does not bring back.
            settings = {
                name: value for name, value in settings.items() if name not in ("index_id", "reindex", "reranker")
            }
            history = {name: True for name in _HISTORY_FIELDS if getattr(held, name)}
            output.write(orjson.dumps({_START: EXPORT_VERSION, "collection": settings, **history}, option=_LINE))
        for message in part.documents:
            document = read_document(message, "document")
            record = {"id": document.id, "text": ""} | saved_content(document)
            record["metadata"] = dict(sorted(document.metadata.items()))
            if part.tenant:
                record["tenant"] = part.tenant
            if message.vector:
                record["vector"] = np.asarray(message.vector, np.float32)
            output.write(orjson.dumps(record, option=_LINE))
        for kind, saved in (*((_FILE, it) for it in part.files), *((_FOLDER, it) for it in part.folders)):
            fields = json_format.MessageToDict(saved, preserving_proto_field_name=True)
            output.write(orjson.dumps({kind: fields}, option=_LINE | orjson.OPT_SORT_KEYS))
        count, records = count + len(part.documents), records + len(part.files) + len(part.folders)
    output.write(orjson.dumps({_END: count} | ({_RECORDS: records} if records else {}), option=_LINE))
    return count


def restore(path: Path, remote: RemoteCollection, options: IngestOptions, report: Report) -> None:
    """Documents get back exactly the tenant and permissions that they had."""
    try:
        if (
            options.tenant is not None
            or options.principals
            or options.public
            or options.access
            or "id_prefix" in options.reading
        ):
            raise BadInputError(
                "an export is restored as it is: leave out --tenant, --access, --principal, --public and --id-prefix"
            )
        with open_text(path, "", report.say) as file:
            _Restore(path, remote, report).run(file, options)
    except BadInputError as error:
        report.problem(path, str(error), error.line)


class _Restore:
    def __init__(self, path: Path, remote: RemoteCollection, report: Report) -> None:
        self._path, self._remote, self._report = path, remote, report
        self._files, self._folders = defaultdict[str, list[File]](list), defaultdict[str, list[Folder]](list)
        self._documents = self._records = 0
        self._end: dict[str, Any] = {}

    def run(self, file: TextIO, options: IngestOptions) -> None:
        numbered = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        target, keeps_vectors = self._prepare(next(numbered)[1], options)
        uploader = Uploader(self._remote, self._report, self._path, target.vector_space or NO_EMBEDDER)
        problems = self._report.problems
        for number, line in numbered:
            uploader.bytes_read = os.lseek(file.fileno(), 0, os.SEEK_CUR)
            try:
                if not self._note(fields := orjson.loads(line)):
                    self._documents += 1
                    uploader.add(fields.get("tenant", ""), Upload(number, _document(fields, keeps_vectors)))
            except ValueError, TypeError, KeyError, AttributeError, json_format.ParseError:
                self._report.problem(self._path, "it is not a line of an export", number)
        uploader.finish()
        is_whole = (self._end.get(_END), self._end.get(_RECORDS, 0)) == (self._documents, self._records)
        self._save_records(is_whole and problems == self._report.problems)
        if not is_whole:
            expected = (
                f"it should have {self._end[_END]:,}, and {self._end.get(_RECORDS, 0):,} records"
                if self._end
                else "its last line is missing"
            )
            raise BadInputError(f"the export is not whole: it has {self._documents:,} documents, and {expected}")

    def _prepare(self, header: str, options: IngestOptions) -> tuple[pb.Collection, bool]:
        """The collection, and whether the export's vectors suit it."""
        exported, asked = _read_header(header)
        asked.language, asked.embedder, asked.store = options.language, options.embedder, options.store
        asked.requires_vector_space = exported.requires_vector_space
        target = self._remote.ensure(asked, otherwise=exported)
        if target.reranker == default_reranker(target.language):
            _name_the_reranker(exported.ranking, default_reranker(exported.language))
        if exported.ranking.ByteSize() and target.ranking != exported.ranking:
            _restore_ranking(self._path, exported.ranking, self._remote, self._report)
        same_space = target.vector_space == exported.vector_space and target.dimensions in (0, exported.dimensions)
        if not (keeps_vectors := same_space or target.embedder == NO_EMBEDDER):
            self._report.say(f"{self._path}: embedding again, with {target.vector_space}")
        return target, keeps_vectors

    def _note(self, fields: dict[str, Any]) -> bool:
        """False for a document."""
        if _END in fields:
            self._end = fields
        elif _FILE in fields:
            file = json_format.ParseDict(fields[_FILE], File())
            self._files[file.tenant].append(file)
        elif _FOLDER in fields:
            folder = json_format.ParseDict(fields[_FOLDER], Folder())
            self._folders[folder.tenant].append(folder)
        else:
            return False
        self._records += _END not in fields
        return True

    def _save_records(self, has_every_passage: bool) -> None:
        """Last, since a complete record promises that its passages are there."""
        for tenant in {*self._files, *self._folders}:
            for file in self._files[tenant]:
                file.is_complete &= has_every_passage
            remote = RemoteFiles(self._remote.client, self._remote.name, tenant)
            # The rules that a collection has now are newer than an export's.
            known = {path.partition("/")[0] for path in remote.folders()[0]}
            remote.save(
                self._files[tenant], (it for it in self._folders[tenant] if it.path.partition("/")[0] not in known)
            )


def _name_the_reranker(ranking: RankingSettings, name: str) -> None:
    """Before version 3, a threshold or prior could name none. It must not follow a change of language."""
    for field in filter(ranking.HasField, _CALIBRATION_FIELDS):
        setattr(ranking.rerankers[name], field, getattr(ranking, field))
        ranking.ClearField(field)


def _restore_ranking(path: Path, ranking: RankingSettings, remote: RemoteCollection, report: Report) -> None:
    try:
        remote.index.UpdateCollection(pb.UpdateCollectionRequest(name=remote.name, ranking=ranking))
    except grpc.RpcError as error:
        if field_violation(error).field != "ranking.rerankers":
            raise
        report.problem(path, f"its settings for each reranker are not restored: {error.details()}", 1)
        ranking.ClearField("rerankers")
        _restore_ranking(path, ranking, remote, report)


def _read_header(line: str) -> tuple[pb.Collection, pb.CreateCollectionRequest]:
    """The collection, and a request that carries its history of access."""
    try:
        header = orjson.loads(line)
        if header[_START] > EXPORT_VERSION:
            raise BadInputError(f"it is a version {header[_START]} export, from a newer Shortlist", 1)
        request = pb.CreateCollectionRequest(**{name: header.get(name) for name in _HISTORY_FIELDS})
        return json_format.ParseDict(header["collection"], pb.Collection()), request
    except ValueError, TypeError, KeyError, json_format.ParseError:
        raise BadInputError("the export's header is damaged", 1) from None


def _document(record: dict[str, Any], keep_vector: bool) -> Document:
    fields = {name: value for name, value in record.items() if name not in ("tenant", "metadata", "vector")}
    document = Document(**fields, vector=record.get("vector") if keep_vector else None)
    write_metadata(record.get("metadata", {}), document.metadata)
    return document
