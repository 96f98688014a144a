"""The export format: a header line with the collection, a line for each document, and a line with their count."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, TextIO

import grpc
import numpy as np
import orjson
from google.protobuf import json_format

from shortlist.client import field_violation
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.uploader import Upload, Uploader
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.document_pb2 import Document
from shortlist.v1.ranking_pb2 import RankingSettings
from shortlist.values.collections import NO_EMBEDDER, default_reranker
from shortlist.values.documents import saved_content
from shortlist.wire.documents import read_document, write_metadata

EXPORT_VERSION = 3

_START = "shortlist_export"
_END = "shortlist_export_end"
_HISTORY_FIELDS = ("has_held_restricted", "has_held_other_tenants")
_CALIBRATION_FIELDS: tuple[Literal["prior", "min_rerank_score"], ...] = ("prior", "min_rerank_score")
_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


def write_export(stream: Iterable[pb.ExportCollectionResponse], held: pb.ListTenantsResponse, output: IO[bytes]) -> int:
    count = 0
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
        count += len(part.documents)
    output.write(orjson.dumps({_END: count}, option=_LINE))
    return count


def is_export(file: TextIO) -> bool:
    start = file.read(100)
    file.seek(0)
    return start.lstrip().removeprefix("{").lstrip().startswith(f'"{_START}"')


def restore(
    path: Path,
    lines: Iterator[str],
    remote: RemoteCollection,
    uploader: Uploader,
    options: IngestOptions,
    stats: IngestStats,
) -> None:
    """Documents get back exactly the tenant and permissions that they had."""
    if options.tenant is not None or options.principals or options.public or options.id_prefix:
        raise BadInputError("an export is restored as it is: leave out --tenant, --principal, --public and --id-prefix")
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    exported, asked = _read_header(next(numbered)[1])
    asked.language, asked.embedder, asked.store = options.language, options.embedder, options.store
    asked.requires_vector_space = exported.requires_vector_space
    target = remote.ensure(asked, otherwise=exported)
    if target.reranker == default_reranker(target.language):
        _name_the_reranker(exported.ranking, default_reranker(exported.language))
    if exported.ranking.ByteSize() and target.ranking != exported.ranking:
        _restore_ranking(path, exported.ranking, remote, stats)
    same_space = target.vector_space == exported.vector_space and target.dimensions in (0, exported.dimensions)
    keep_vectors = same_space or target.embedder == NO_EMBEDDER
    if not keep_vectors:
        stats.say(f"{path}: embedding again, with {target.vector_space}")
    uploader.finish()
    uploader.vector_space = target.vector_space or NO_EMBEDDER
    count, promised = 0, None
    for number, line in numbered:
        try:
            record = orjson.loads(line)
            if _END in record:
                promised = record[_END]
                continue
            count += 1
            uploader.add(record.get("tenant", ""), Upload(path, number, _document(record, keep_vectors)))
        except (ValueError, TypeError, KeyError, AttributeError):
            stats.problem(path, BadInputError("it is not a line of an export", number))
    uploader.finish()
    uploader.vector_space = options.vector_space
    if promised != count:
        expected = "its last line is missing" if promised is None else f"it should have {promised:,}"
        raise BadInputError(f"the export is not whole: it has {count:,} documents, and {expected}")


def _name_the_reranker(ranking: RankingSettings, name: str) -> None:
    """Before version 3, a threshold or prior could name none. It must not follow a change of language."""
    for field in filter(ranking.HasField, _CALIBRATION_FIELDS):
        setattr(ranking.rerankers[name], field, getattr(ranking, field))
        ranking.ClearField(field)


def _restore_ranking(path: Path, ranking: RankingSettings, remote: RemoteCollection, stats: IngestStats) -> None:
    try:
        remote.index.UpdateCollection(pb.UpdateCollectionRequest(name=remote.name, ranking=ranking))
    except grpc.RpcError as error:
        if field_violation(error).field != "ranking.rerankers":
            raise
        stats.problem(path, BadInputError(f"its settings for each reranker are not restored: {error.details()}", 1))
        ranking.ClearField("rerankers")
        _restore_ranking(path, ranking, remote, stats)


def _read_header(line: str) -> tuple[pb.Collection, pb.CreateCollectionRequest]:
    """The collection, and a request that carries its history of access."""
    try:
        header = orjson.loads(line)
        if header[_START] > EXPORT_VERSION:
            raise BadInputError(f"it is a version {header[_START]} export, from a newer Shortlist", 1)
        request = pb.CreateCollectionRequest(**{name: header.get(name) for name in _HISTORY_FIELDS})
        return json_format.ParseDict(header["collection"], pb.Collection()), request
    except (ValueError, TypeError, KeyError, json_format.ParseError):
        raise BadInputError("the export's header is damaged", 1) from None


def _document(record: dict[str, Any], keep_vector: bool) -> Document:
    fields = {name: value for name, value in record.items() if name not in ("tenant", "metadata", "vector")}
    document = Document(**fields, vector=record.get("vector") if keep_vector else None)
    write_metadata(record.get("metadata", {}), document.metadata)
    return document
