"""`shortlist collections`, `shortlist documents` and `shortlist export`."""

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shortlist.cli.connection import connect
from shortlist.cli.messages import apply_patch, one_line, parse_filter, parse_json, to_json
from shortlist.cli.options import Target
from shortlist.mirror.backup import write_export
from shortlist.mirror.folders import Folders, Root
from shortlist.mirror.paths import printable
from shortlist.mirror.remote import RemoteCollection, RemoteFiles
from shortlist.reading.formats import is_export
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.filter_pb2 import Filter
from shortlist.v1.ranking_pb2 import RankingSettings
from shortlist.values import limits
from shortlist.values.addresses import READY
from shortlist.values.errors import InvalidArgumentError, NotFoundError, UnavailableError, quoted

_HEALTH_TIMEOUT_S = 5
_CALIBRATION = ("prior", "min_rerank_score", "minRerankScore")
_EXAMPLES = {
    "synonyms": '{"synonyms": [{"terms": ["k8s", "Kubernetes"]}]}',
    "boosts": '{"boosts": {"recency": {"field": "updated", "half_life_days": 365}}}',
    "": '{"candidates": 30, "prior": 5, "min_rerank_score": 0.2}',
}


def check_health(target: Target, *, ready: bool) -> None:
    with connect(target, may_start=False) as client:
        status = client.health.Check(
            HealthCheckRequest(service=READY if ready else ""), timeout=_HEALTH_TIMEOUT_S
        ).status
    if status != HealthCheckResponse.SERVING:
        raise UnavailableError(
            "the server is loading its models, or shutting down" if ready else "the server is shutting down"
        )
    print("SERVING")


def list_collections(target: Target, tenant: str, as_json: bool) -> None:
    with connect(target) as client:
        listing = client.index.ListCollections(pb.ListCollectionsRequest())
        names = Counter(collection.name for collection in listing.collections)
        replies = [
            pb.GetCollectionResponse(collection=collection)
            if collection.store in listing.unreachable or names[collection.name] > 1
            else client.index.GetCollection(pb.GetCollectionRequest(name=collection.name, tenant=tenant))
            for collection in listing.collections
        ]
    for store in listing.unreachable:
        print(f"warning: the store {store} did not answer, so some of its collections may be missing", file=sys.stderr)
    for name in (name for name, count in names.items() if count > 1):
        print(f"warning: several stores have a collection named {name}, so none of them can be used", file=sys.stderr)
    if as_json:
        sys.stdout.writelines(to_json(reply) + "\n" for reply in replies)
        return
    table = Table("name", "documents", "language", "embedder", "dimensions", "store", box=box.SIMPLE_HEAD)
    for reply in replies:
        listed = reply.collection
        count = f"{reply.document_count:,}" if reply.HasField("document_count") else "-"
        cells = (listed.name, count, listed.language or "any", listed.embedder, listed.dimensions or "-", listed.store)
        table.add_row(*(Text(one_line(str(cell), limits.COLLECTION_NAME)) for cell in cells))
    Console().print(table if replies else "There are no collections.")
    for listed in (reply.collection for reply in replies if reply.collection.HasField("reindex")):
        progress = f"{listed.reindex.copied:,} of {listed.reindex.total:,} documents"
        print(f"{listed.name} is being reindexed: {progress}. {listed.reindex.error}".strip())


def create_collection(target: Target, name: str, language: str, embedder: str, store: str) -> None:
    with connect(target, may_create=True) as client:
        request = pb.CreateCollectionRequest(name=name, language=language, embedder=embedder, store=store)
        print(f"Created {name} with the embedder {client.index.CreateCollection(request).collection.embedder}.")


def update_collection(target: Target, name: str, ranking: str) -> None:
    example = next((example for name, example in _EXAMPLES.items() if name in ranking))
    parse_json(ranking, RankingSettings(), "RANKING", example, nulls=True)
    with connect(target) as client:
        collection = client.index.GetCollection(pb.GetCollectionRequest(name=name)).collection
        settings, changes = collection.ranking, json.loads(ranking)
        # The server keeps these under the reranker's name, so that is where a null must clear them.
        own = {field: None for field in _CALIBRATION if changes.get(field, 0) is None}
        if own and collection.reranker in settings.rerankers:
            apply_patch({"rerankers": {collection.reranker: own}}, settings)
        apply_patch(changes, settings)
        request = pb.UpdateCollectionRequest(name=name, ranking=settings if changes else None)
        print(to_json(client.index.UpdateCollection(request).collection, indent=2))


def delete_collection(target: Target, name: str) -> None:
    with connect(target) as client:
        client.index.DeleteCollection(pb.DeleteCollectionRequest(name=name))
    print(f"Deleted {name}.")


def listing(
    name: str, tenant: str, principals: Sequence[str] | None, where: Sequence[str] | None, source: str | None
) -> pb.ListDocumentsRequest:
    return pb.ListDocumentsRequest(
        collection=name, tenant=tenant, principals=principals, filter=parse_filter(where, source)
    )


def list_documents(target: Target, request: pb.ListDocumentsRequest, as_json: bool) -> None:
    with connect(target) as client:
        for document in client.all_documents(request):
            summary = one_line(f"{document.title} {document.text}", 100)
            print(to_json(document) if as_json else f"{one_line(document.id, limits.ID)}\t{summary}")


def list_sources(target: Target, request: pb.ListDocumentsRequest, as_json: bool) -> None:
    with connect(target) as client:
        counts = Counter(document.source for document in client.all_documents(request))
    for source, count in sorted(counts.items()):
        as_record = json.dumps({"source": source, "passages": count}, ensure_ascii=False)
        print(as_record if as_json else f"{count}\t{one_line(source, limits.LABEL)}")


def delete_documents(
    target: Target, name: str, tenant: str, ids: Sequence[str], where: Filter | None, file: Path | None
) -> None:
    with connect(target) as client:
        remote = RemoteCollection(client, name)
        if where:
            request = pb.DeleteDocumentsRequest(collection=name, tenant=tenant, filter=where)
            deleted = client.index.DeleteDocuments(request).deleted
        else:
            deleted = _delete_passages_of(file, remote, tenant) if file else remote.delete(tenant, ids)
        if not deleted:
            raise NotFoundError(f"nothing was deleted: {_why_nothing_matched(remote, tenant, ids, file)}")
    missing = len(set(ids)) - deleted
    print(f"Deleted {deleted:,} documents" + (f"; {missing:,} of the ids were not found." if missing > 0 else "."))


def _delete_passages_of(file: Path, remote: RemoteCollection, tenant: str) -> int:
    """It may be named by its path on disk, or by its path in the collection."""
    root = Root.at(file)
    place = Folders(RemoteFiles(remote.client, remote.name, tenant).folders()[0]).known_place(root)
    origins = dict.fromkeys(filter(None, (place, root.location, printable(file))))
    return remote.delete(tenant, [entry.id for origin in origins for entry in remote.manifest(tenant, origin)])


def _why_nothing_matched(remote: RemoteCollection, tenant: str, ids: Sequence[str], file: Path | None) -> str:
    whose = f"the tenant {quoted(tenant)}" if tenant else "the default tenant"
    what = "any of these ids" if ids else f"the file {file} as its origin" if file else "a matching source or metadata"
    others = [other for other in remote.tenants().tenants if other != tenant]
    hint = f"; to reach another tenant's, such as {quoted(others[0])}, pass --tenant" if others else ""
    return f"no document of {whose} has {what}{hint}"


def export_collection(target: Target, name: str, file: Path | None) -> None:
    if file and not file.parent.is_dir():
        raise InvalidArgumentError(f"{file.parent} is not a folder")
    if file and file.is_file() and file.stat().st_size and not is_export(file):
        raise InvalidArgumentError(f"{file} exists and is not an export; remove it first, or choose another name")
    with connect(target) as client:
        held = client.index.ListTenants(pb.ListTenantsRequest(collection=name))
        stream = client.index.ExportCollection(pb.ExportCollectionRequest(name=name))
        if file is None or (file.exists() and not file.is_file()):
            with file.open("wb") if file else sys.stdout.buffer as output:
                count = write_export(stream, held, output)
        else:
            # An export that fails must not take the place of the last good one.
            with tempfile.TemporaryDirectory(dir=file.parent, prefix=".export-") as scratch:
                with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as unfinished:
                    count = write_export(stream, held, unfinished.file)
                    unfinished.flush()
                    os.fsync(unfinished.fileno())
                Path(unfinished.name).replace(file)
    print(f"Exported {count:,} documents.", file=sys.stderr)
