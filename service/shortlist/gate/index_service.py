"""shortlist.v1.IndexService."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from shortlist.catalog import Catalog
from shortlist.gate.auth import Access
from shortlist.gate.calls import Call, Method
from shortlist.indexing.documents import Indexer, Page
from shortlist.indexing.files.files import Files
from shortlist.indexing.files.records import file_from
from shortlist.indexing.reindex.reindexer import Reindexer
from shortlist.pipeline.rerank_chain import RerankChain
from shortlist.pipeline.thesauri import Thesauri
from shortlist.resilience.work import compute, in_thread
from shortlist.v1 import document_pb2, ranking_pb2
from shortlist.v1 import index_pb2 as pb
from shortlist.values import limits
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import AccessHistory, Collection, RankingSettings
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.files import FILES, FOLDERS
from shortlist.values.filters import constant_result
from shortlist.wire import checks
from shortlist.wire.documents import document_message, read_document
from shortlist.wire.files import file_message, folder_from_json
from shortlist.wire.filters import read_filter
from shortlist.wire.ranking import fusion_message, read_settings, settings_message

_VERSION = version("shortlist")
_DEFAULT_PAGE = 100
_LANGUAGE_TAG = 35
_PAGE_TOKEN = 4_096


class IndexService:
    """The calls that manage collections and documents."""

    descriptor = pb.DESCRIPTOR.services_by_name["IndexService"]

    def __init__(
        self,
        catalog: Catalog,
        indexer: Indexer,
        files: Files,
        reindexer: Reindexer,
        chain: RerankChain,
        thesauri: Thesauri,
    ) -> None:
        self._thesauri = thesauri
        self._catalog = catalog
        self._indexer = indexer
        self._files = files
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
        name = checks.new_collection_name(request.name)
        language = checks.max_length(request.language, _LANGUAGE_TAG, "language")
        collection = self._catalog.draft(name, language, request.embedder, request.store)
        collection = replace(
            collection,
            ranking=await in_thread(self._read_settings, request.ranking, collection),
            access_history=AccessHistory(request.has_held_restricted, request.has_held_other_tenants),
            requires_vector_space=request.requires_vector_space,
        )
        await self._catalog.create(collection, call.caller.deadline)
        await self._thesauri.prepare(collection)
        return pb.CreateCollectionResponse(collection=self._describe(collection, call))

    async def _get_collection(self, request: pb.GetCollectionRequest, call: Call) -> pb.GetCollectionResponse:
        async def read(collection: Collection) -> pb.GetCollectionResponse:
            may_count = call.grant.covers(request.tenant) and call.grant.principals is None
            count = await self._indexer.count(collection, request.tenant) if may_count else None
            return pb.GetCollectionResponse(collection=self._describe(collection, call), document_count=count)

        return await self._catalog.read(checks.collection(request.name, "name"), read, "name")

    async def _list_collections(self, request: pb.ListCollectionsRequest, call: Call) -> pb.ListCollectionsResponse:
        listing = await self._catalog.collections(call.caller.deadline)
        call.degraded = bool(listing.unreachable_stores)
        usable = [collection for collection in listing.collections if call.grant.may_use(collection.name)]
        described = await compute(lambda: [self._describe(it, call) for it in checkpointed(usable)])
        return pb.ListCollectionsResponse(
            collections=described, unreachable=listing.unreachable_stores, default_store=self._catalog.default_store
        )

    async def _update_collection(self, request: pb.UpdateCollectionRequest, call: Call) -> pb.UpdateCollectionResponse:
        name = checks.collection(request.name, "name")
        collection = await self._catalog.find(name, "name")
        ranking = await in_thread(self._read_settings, request.ranking, collection)
        collection = await self._indexer.set_ranking(collection, ranking)
        await self._thesauri.prepare(collection)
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
        documents = await compute(_read_documents, request)
        name = checks.collection(request.collection)
        upserted, embedded = await self._indexer.upsert(name, documents, request.vector_space, call.caller)
        return pb.UpsertDocumentsResponse(upserted=upserted, embedded=embedded)

    async def _get_documents(self, request: pb.GetDocumentsRequest, call: Call) -> pb.GetDocumentsResponse:
        scope = Scope(request.tenant, call.grant.principals_for(request.principals))
        ids = checks.names(request.ids, limits.BATCH, "ids")
        reach = checks.int_between(request.neighbors, 0, limits.NEIGHBORS, "neighbors")
        documents = await self._indexer.get(name := checks.collection(request.collection), scope, ids)
        neighbors = await self._indexer.neighbors(name, scope, documents, reach) if reach else []
        return await compute(
            lambda: pb.GetDocumentsResponse(documents=_messages(documents), neighbors=_messages(neighbors))
        )

    async def _list_documents(self, request: pb.ListDocumentsRequest, call: Call) -> pb.ListDocumentsResponse:
        principals = call.grant.principals_for(request.principals)
        page = await self._indexer.page(
            checks.collection(request.collection),
            Scope(request.tenant, principals, await compute(read_filter, request.filter)),
            checks.int_between(request.page_size, 0, limits.PAGE, "page_size") or _DEFAULT_PAGE,
            checks.max_length(request.page_token, _PAGE_TOKEN, "page_token"),
        )
        return await compute(
            lambda: pb.ListDocumentsResponse(documents=_messages(page.documents), next_page_token=page.next_token)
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
        entries = await compute(lambda: list(map(_manifest_entry, checkpointed(page.documents))))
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
        condition = await compute(read_filter, request.filter)
        if ids and condition:
            raise InvalidArgumentError("cannot be given together with ids", field="filter")
        if not ids and (condition is None or constant_result(condition)):
            raise InvalidArgumentError("is empty and there are no ids: refusing to delete everything", field="filter")
        name, scope = checks.collection(request.collection), Scope(request.tenant, None, condition)
        losing = await self._files.files_losing(name, scope, ids)
        deleted = await self._indexer.delete(name, scope, ids)
        await self._files.mark_incomplete(name, losing, call.caller)
        return pb.DeleteDocumentsResponse(deleted=deleted)

    async def _export_collection(self, request: pb.ExportCollectionRequest, call: Call) -> None:
        collection = await self._catalog.find(checks.collection(request.name, "name"), "name")
        await call.send(pb.ExportCollectionResponse(collection=self._describe(collection, call)))
        async for tenant, documents in self._indexer.export(collection):
            await call.send(await in_thread(_export_part, tenant, documents))

    def _read_settings(self, message: ranking_pb2.RankingSettings, collection: Collection) -> RankingSettings:
        # An entry may outlive its reranker, and must not then block other changes.
        self._chain.require_known(sorted(message.rerankers.keys() - collection.ranking.rerankers), "ranking.rerankers")
        return read_settings(message, self._chain.first(collection.language))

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
            reranker=self._chain.first(collection.language),
            requires_vector_space=collection.requires_vector_space,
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


def _read_documents(request: pb.UpsertDocumentsRequest) -> list[Document]:
    checks.max_items(request.documents, limits.BATCH, "documents")
    return [read_document(message, f"documents[{at}]") for at, message in enumerate(request.documents)]


def _messages(documents: Sequence[Document]) -> list[document_pb2.Document]:
    return list(map(document_message, documents))


def _export_part(holder: str, documents: Sequence[Document]) -> pb.ExportCollectionResponse:
    if (tenant := holder.removeprefix(FILES)) != holder:
        return pb.ExportCollectionResponse(
            tenant=tenant, files=[file_message(file_from(it, tenant)) for it in documents]
        )
    if (tenant := holder.removeprefix(FOLDERS)) != holder:
        return pb.ExportCollectionResponse(
            tenant=tenant, folders=[folder_from_json(it.record, tenant) for it in documents]
        )
    return pb.ExportCollectionResponse(tenant=holder, documents=_messages(documents))


def _manifest_entry(document: Document) -> pb.ManifestEntry:
    return pb.ManifestEntry(
        id=document.id, origin=document.origin, source=document.source, allowed_principals=document.allowed_principals
    )
