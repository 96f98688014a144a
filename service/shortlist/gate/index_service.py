"""shortlist.v1.IndexService."""

from collections.abc import Iterable, Sequence
from functools import partial
from importlib.metadata import version
from typing import TypeVar

from shortlist.gate.auth import Access
from shortlist.gate.calls import Call, Method
from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.indexing import Indexer, Page
from shortlist.pipeline.reindex.reads import read_through
from shortlist.pipeline.reindex.reindexer import Reindexer
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.v1 import index_pb2 as pb
from shortlist.v1 import ranking_pb2
from shortlist.values import limits
from shortlist.values.collections import AccessHistory, Collection, RankingSettings
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.filters import constant_result
from shortlist.values.steps import Steps, map_steps, one_step
from shortlist.wire import checks
from shortlist.wire.documents import document_message, read_document
from shortlist.wire.filters import read_filter
from shortlist.wire.ranking import fusion_message, read_settings, settings_message

R = TypeVar("R", pb.GetDocumentsResponse, pb.ListDocumentsResponse, pb.ExportCollectionResponse)

_VERSION = version("shortlist")
_DEFAULT_PAGE = 100
_LANGUAGE_TAG = 35
_PAGE_TOKEN = 4_096


class IndexService:
    """The calls that manage collections and documents."""

    descriptor = pb.DESCRIPTOR.services_by_name["IndexService"]

    def __init__(self, catalog: Catalog, indexer: Indexer, reindexer: Reindexer, chain: RerankChain) -> None:
        self._catalog = catalog
        self._indexer = indexer
        self._reindexer = reindexer
        self._chain = chain

    def methods(self) -> dict[str, Method]:
        return {
            "CreateCollection": Method(self._create_collection, Access.ADMIN),
            "GetCollection": Method(self._get_collection, Access.READ, needs_tenant=False),
            "ListCollections": Method(self._list_collections, Access.READ),
            "UpdateCollection": Method(self._update_collection, Access.ADMIN),
            "DeleteCollection": Method(self._delete_collection, Access.ADMIN),
            "ReindexCollection": Method(self._reindex_collection, Access.ADMIN),
            "CancelReindex": Method(self._cancel_reindex, Access.ADMIN),
            "UpsertDocuments": Method(self._upsert_documents, Access.WRITE),
            "GetDocuments": Method(self._get_documents, Access.READ),
            "ListDocuments": Method(self._list_documents, Access.READ),
            "ListManifest": Method(self._list_manifest, Access.WRITE),
            "ListTenants": Method(self._list_tenants, Access.WRITE),
            "DeleteDocuments": Method(self._delete_documents, Access.WRITE),
            "ExportCollection": Method(self._export_collection, Access.ADMIN),
            "GetVersion": Method(self._get_version, Access.READ),
        }

    async def _create_collection(self, request: pb.CreateCollectionRequest, call: Call) -> pb.CreateCollectionResponse:
        collection = await self._catalog.create(
            checks.new_collection_name(request.name),
            checks.max_length(request.language, _LANGUAGE_TAG, "language"),
            request.embedder,
            request.store,
            self._read_settings(request.ranking),
            AccessHistory(request.has_held_restricted, request.has_held_other_tenants),
            call.caller.deadline,
        )
        return pb.CreateCollectionResponse(collection=self._describe(collection, call))

    async def _get_collection(self, request: pb.GetCollectionRequest, call: Call) -> pb.GetCollectionResponse:
        async def read(collection: Collection) -> pb.GetCollectionResponse:
            may_count = call.grant.covers(request.tenant) and call.grant.principals is None
            count = await self._indexer.count(collection, request.tenant) if may_count else None
            return pb.GetCollectionResponse(collection=self._describe(collection, call), document_count=count)

        return await read_through(self._catalog, checks.collection(request.name, "name"), read, "name")

    async def _list_collections(self, request: pb.ListCollectionsRequest, call: Call) -> pb.ListCollectionsResponse:
        listing = await self._catalog.collections(call.caller.deadline)
        call.degraded = bool(listing.unreachable_stores)
        described = await call.run(map_steps(partial(self._describe, call=call), listing.collections))
        return pb.ListCollectionsResponse(collections=described, unreachable=listing.unreachable_stores)

    async def _update_collection(self, request: pb.UpdateCollectionRequest, call: Call) -> pb.UpdateCollectionResponse:
        name = checks.collection(request.name, "name")
        # An entry may outlive its reranker, and must not then block other changes.
        collection = await self._catalog.find(name, "name")
        ranking = await call.run(one_step(partial(self._read_settings, request.ranking, collection.ranking.rerankers)))
        collection = await self._indexer.set_ranking(collection, ranking)
        return pb.UpdateCollectionResponse(collection=self._describe(collection, call))

    async def _delete_collection(self, request: pb.DeleteCollectionRequest, call: Call) -> pb.DeleteCollectionResponse:
        await self._reindexer.delete(checks.collection(request.name, "name"))
        return pb.DeleteCollectionResponse()

    async def _reindex_collection(
        self, request: pb.ReindexCollectionRequest, call: Call
    ) -> pb.ReindexCollectionResponse:
        name = checks.collection(request.name, "name")
        language = (
            checks.max_length(request.language, _LANGUAGE_TAG, "language") if request.HasField("language") else None
        )
        starting = self._reindexer.start(name, request.embedder, request.store, language)
        return pb.ReindexCollectionResponse(collection=self._describe(await starting, call))

    async def _cancel_reindex(self, request: pb.CancelReindexRequest, call: Call) -> pb.CancelReindexResponse:
        await self._reindexer.cancel(checks.collection(request.name, "name"))
        return pb.CancelReindexResponse()

    async def _get_version(self, request: pb.GetVersionRequest, call: Call) -> pb.GetVersionResponse:
        return pb.GetVersionResponse(version=_VERSION)

    async def _upsert_documents(self, request: pb.UpsertDocumentsRequest, call: Call) -> pb.UpsertDocumentsResponse:
        documents = await call.run(_read_documents(request))
        upserted, embedded = await self._indexer.upsert(checks.collection(request.collection), documents, call.caller)
        return pb.UpsertDocumentsResponse(upserted=upserted, embedded=embedded)

    async def _get_documents(self, request: pb.GetDocumentsRequest, call: Call) -> pb.GetDocumentsResponse:
        scope = Scope(request.tenant, call.grant.principals_for(request.principals))
        ids = checks.names(request.ids, limits.BATCH, "ids")
        documents = await self._indexer.get(checks.collection(request.collection), scope, ids)
        return await call.run(_with_documents(pb.GetDocumentsResponse(), documents))

    async def _list_documents(self, request: pb.ListDocumentsRequest, call: Call) -> pb.ListDocumentsResponse:
        principals = call.grant.principals_for(request.principals)
        page = await self._indexer.page(
            checks.collection(request.collection),
            Scope(request.tenant, principals, await call.run(read_filter(request.filter))),
            checks.int_between(request.page_size, 0, limits.PAGE, "page_size") or _DEFAULT_PAGE,
            checks.max_length(request.page_token, _PAGE_TOKEN, "page_token"),
        )
        return await call.run(
            _with_documents(pb.ListDocumentsResponse(next_page_token=page.next_token), page.documents)
        )

    async def _list_manifest(self, request: pb.ListManifestRequest, call: Call) -> pb.ListManifestResponse:
        name = checks.collection(request.collection)
        scope = _writer_scope(request.tenant, request)
        if request.ids and request.origin:
            raise InvalidArgumentError("cannot be given together with ids", field="origin")
        if ids := checks.names(request.ids, limits.PAGE, "ids"):
            page = Page(await self._indexer.get(name, scope, ids, text=False), "")
        else:
            token = checks.max_length(request.page_token, _PAGE_TOKEN, "page_token")
            page = await self._indexer.page(name, scope, limits.PAGE, token, text=False)
        entries = await call.run(map_steps(_manifest_entry, page.documents))
        return pb.ListManifestResponse(entries=entries, next_page_token=page.next_token)

    async def _list_tenants(self, request: pb.ListTenantsRequest, call: Call) -> pb.ListTenantsResponse:
        scope = _writer_scope(call.caller.tenant, request)
        tenants, history = await self._indexer.tenants(checks.collection(request.collection), scope)
        return pb.ListTenantsResponse(
            tenants=filter(call.grant.covers, tenants),
            has_held_restricted=history.restricted,
            has_held_other_tenants=history.other_tenants,
        )

    async def _delete_documents(self, request: pb.DeleteDocumentsRequest, call: Call) -> pb.DeleteDocumentsResponse:
        ids = checks.names(request.ids, limits.BATCH, "ids")
        condition = await call.run(read_filter(request.filter))
        if ids and condition:
            raise InvalidArgumentError("cannot be given together with ids", field="filter")
        if not ids and (condition is None or constant_result(condition)):
            raise InvalidArgumentError("is empty and there are no ids: refusing to delete everything", field="filter")
        scope = Scope(request.tenant, None, condition)
        deleted = await self._indexer.delete(checks.collection(request.collection), scope, ids)
        return pb.DeleteDocumentsResponse(deleted=deleted)

    async def _export_collection(self, request: pb.ExportCollectionRequest, call: Call) -> None:
        collection = await self._catalog.find(checks.collection(request.name, "name"), "name")
        await call.send(pb.ExportCollectionResponse(collection=self._describe(collection, call)))
        async for tenant, documents in self._indexer.export(collection):
            await call.send(await call.run(_with_documents(pb.ExportCollectionResponse(tenant=tenant), documents)))

    def _read_settings(self, message: ranking_pb2.RankingSettings, stored: Iterable[str] = ()) -> RankingSettings:
        self._chain.require_known(sorted(set(message.rerankers).difference(stored)), "ranking.rerankers")
        return read_settings(message)

    def _describe(self, collection: Collection, call: Call) -> pb.Collection:
        return pb.Collection(
            name=collection.name,
            language=collection.language,
            embedder=collection.embedder,
            store=collection.store,
            channels=collection.channels,
            vector_space=collection.vector_space,
            dimensions=collection.dimensions,
            ranking=settings_message(collection.ranking),
            default_fusion=fusion_message(self._catalog.default_fusion(collection)),
            index_id=collection.uid,
            # Its counts are of every tenant.
            reindex=_reindex_message(collection) if call.grant.access is Access.ADMIN else None,
        )


def _reindex_message(collection: Collection) -> pb.Reindex | None:
    if reindex := collection.reindex:
        return pb.Reindex(copied=reindex.copied, total=reindex.total, error=reindex.error)
    return None if collection.state == "open" else pb.Reindex()


def _writer_scope(tenant: str, request: pb.ListManifestRequest | pb.ListTenantsRequest) -> Scope:
    origin = checks.max_length(request.origin, limits.LABEL, "origin") or None
    return Scope(tenant, None, origin=origin, restricted_only=request.restricted_only)


def _read_documents(request: pb.UpsertDocumentsRequest) -> Steps[list[Document]]:
    checks.max_items(request.documents, limits.BATCH, "documents")
    documents = []
    for at, message in enumerate(request.documents):
        documents.append((yield from read_document(message, f"documents[{at}]")))
    return documents


def _with_documents(response: R, documents: Sequence[Document]) -> Steps[R]:
    for document in documents:
        response.documents.append((yield from document_message(document)))
    return response


def _manifest_entry(document: Document) -> pb.ManifestEntry:
    return pb.ManifestEntry(
        id=document.id, origin=document.origin, source=document.source, allowed_principals=document.allowed_principals
    )
