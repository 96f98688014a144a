"""shortlist.v1.IndexService."""

from collections.abc import Sequence

from shortlist.pipeline.catalog import Catalog
from shortlist.pipeline.indexing import Indexer, Page
from shortlist.rpc import checks
from shortlist.rpc.auth import Access
from shortlist.rpc.calls import Call, Gate, RpcContext
from shortlist.rpc.documents import document_message, read_document
from shortlist.rpc.filters import read_filter
from shortlist.rpc.ranking import fusion_message, read_settings, settings_message
from shortlist.v1 import document_pb2, index_pb2_grpc
from shortlist.v1 import index_pb2 as pb
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.filters import constant_result

_DEFAULT_PAGE = 100
_LANGUAGE_TAG = 35
_PAGE_TOKEN = 4_096
# What converting one document costs, as if it were so many bytes of text.
_DOCUMENT_BYTES = 2_048


class IndexService(index_pb2_grpc.IndexServiceServicer):
    def __init__(self, gate: Gate, catalog: Catalog, indexer: Indexer) -> None:
        self.gate = gate
        self._catalog = catalog
        self._indexer = indexer

    async def CreateCollection(
        self, request: pb.CreateCollectionRequest, context: RpcContext
    ) -> pb.CreateCollectionResponse:
        async with self.gate.call("CreateCollection", request, context, Access.ADMIN):
            collection = await self._catalog.create(
                checks.new_collection_name(request.name),
                checks.short(request.language, _LANGUAGE_TAG, "language"),
                request.embedder,
                request.store,
                read_settings(request.ranking),
            )
            return pb.CreateCollectionResponse(collection=self._describe(collection))

    async def GetCollection(self, request: pb.GetCollectionRequest, context: RpcContext) -> pb.GetCollectionResponse:
        async with self.gate.call("GetCollection", request, context, Access.READ, request.tenant or None) as call:
            collection = await self._catalog.find(checks.collection(request.name, "name"), "name")
            may_count = call.grant.covers(request.tenant) and call.grant.principals is None
            count = await self._indexer.count(collection, request.tenant) if may_count else None
            return pb.GetCollectionResponse(collection=self._describe(collection), document_count=count)

    async def ListCollections(
        self, request: pb.ListCollectionsRequest, context: RpcContext
    ) -> pb.ListCollectionsResponse:
        async with self.gate.call("ListCollections", request, context, Access.READ):
            return pb.ListCollectionsResponse(collections=map(self._describe, await self._catalog.collections()))

    async def UpdateCollection(
        self, request: pb.UpdateCollectionRequest, context: RpcContext
    ) -> pb.UpdateCollectionResponse:
        async with self.gate.call("UpdateCollection", request, context, Access.ADMIN):
            collection = await self._catalog.update(
                checks.collection(request.name, "name"), read_settings(request.ranking)
            )
            return pb.UpdateCollectionResponse(collection=self._describe(collection))

    async def DeleteCollection(
        self, request: pb.DeleteCollectionRequest, context: RpcContext
    ) -> pb.DeleteCollectionResponse:
        async with self.gate.call("DeleteCollection", request, context, Access.ADMIN):
            await self._catalog.delete(checks.collection(request.name, "name"))
            return pb.DeleteCollectionResponse()

    async def UpsertDocuments(
        self, request: pb.UpsertDocumentsRequest, context: RpcContext
    ) -> pb.UpsertDocumentsResponse:
        async with self.gate.call("UpsertDocuments", request, context, Access.WRITE, request.tenant) as call:
            checks.few(request.documents, limits.BATCH, "documents")
            documents = await call.convert(
                lambda: [read_document(each, f"documents[{at}]") for at, each in enumerate(request.documents)],
                call.request_bytes + _DOCUMENT_BYTES * len(request.documents),
            )
            upserted, embedded = await self._indexer.upsert(
                checks.collection(request.collection), documents, call.caller
            )
            return pb.UpsertDocumentsResponse(upserted=upserted, embedded=embedded)

    async def GetDocuments(self, request: pb.GetDocumentsRequest, context: RpcContext) -> pb.GetDocumentsResponse:
        async with self.gate.call("GetDocuments", request, context, Access.READ, request.tenant) as call:
            scope = Scope(request.tenant, call.grant.principals_for(request.principals))
            ids = checks.names(request.ids, limits.BATCH, "ids")
            documents = await self._indexer.get(checks.collection(request.collection), scope, ids)
            return pb.GetDocumentsResponse(documents=await _messages(call, documents))

    async def ListDocuments(self, request: pb.ListDocumentsRequest, context: RpcContext) -> pb.ListDocumentsResponse:
        async with self.gate.call("ListDocuments", request, context, Access.READ, request.tenant) as call:
            page = await self._indexer.page(
                checks.collection(request.collection),
                Scope(request.tenant, call.grant.principals_for(request.principals), read_filter(request.filter)),
                checks.whole(request.page_size, 0, limits.PAGE, "page_size") or _DEFAULT_PAGE,
                checks.short(request.page_token, _PAGE_TOKEN, "page_token"),
            )
            return pb.ListDocumentsResponse(
                documents=await _messages(call, page.documents), next_page_token=page.next_token
            )

    async def ListManifest(self, request: pb.ListManifestRequest, context: RpcContext) -> pb.ListManifestResponse:
        async with self.gate.call("ListManifest", request, context, Access.WRITE, request.tenant):
            name = checks.collection(request.collection)
            scope = _writer_scope(request.tenant, request)
            if request.ids and request.origin:
                raise InvalidArgumentError("cannot be given together with ids", field="origin")
            if ids := checks.names(request.ids, limits.PAGE, "ids"):
                page = Page(await self._indexer.get(name, scope, ids, text=False), "")
            else:
                token = checks.short(request.page_token, _PAGE_TOKEN, "page_token")
                page = await self._indexer.page(name, scope, limits.PAGE, token, text=False)
            entries = (
                pb.ManifestEntry(id=each.id, origin=each.origin, allowed_principals=each.allowed_principals)
                for each in page.documents
            )
            return pb.ListManifestResponse(entries=entries, next_page_token=page.next_token)

    async def ListTenants(self, request: pb.ListTenantsRequest, context: RpcContext) -> pb.ListTenantsResponse:
        async with self.gate.call("ListTenants", request, context, Access.WRITE) as call:
            tenants = await self._indexer.tenants(checks.collection(request.collection), _writer_scope("", request))
            return pb.ListTenantsResponse(tenants=filter(call.grant.covers, tenants))

    async def DeleteDocuments(
        self, request: pb.DeleteDocumentsRequest, context: RpcContext
    ) -> pb.DeleteDocumentsResponse:
        async with self.gate.call("DeleteDocuments", request, context, Access.WRITE, request.tenant):
            ids, condition = checks.names(request.ids, limits.BATCH, "ids"), read_filter(request.filter)
            if ids and condition:
                raise InvalidArgumentError("cannot be given together with ids", field="filter")
            if not ids and (condition is None or constant_result(condition)):
                raise InvalidArgumentError(
                    "is empty and there are no ids: refusing to delete everything", field="filter"
                )
            scope = Scope(request.tenant, None, condition)
            return pb.DeleteDocumentsResponse(
                deleted=await self._indexer.delete(checks.collection(request.collection), scope, ids)
            )

    async def ExportCollection(self, request: pb.ExportCollectionRequest, context: RpcContext) -> None:  # type: ignore[override]
        async with self.gate.call("ExportCollection", request, context, Access.ADMIN) as call:
            collection = await self._catalog.find(checks.collection(request.name, "name"), "name")
            # Written, not yielded, so that the call's span and admission end in this task however the stream ends.
            await context.write(pb.ExportCollectionResponse(collection=self._describe(collection)))
            async for tenant, documents in self._indexer.export(collection):
                await context.write(
                    pb.ExportCollectionResponse(tenant=tenant, documents=await _messages(call, documents))
                )

    def _describe(self, collection: Collection) -> pb.Collection:
        return pb.Collection(
            name=collection.name,
            language=collection.language,
            embedder=collection.embedder,
            store=collection.store,
            vector_space=collection.vector_space,
            dimensions=collection.dimensions,
            ranking=settings_message(collection.ranking),
            default_fusion=fusion_message(self._catalog.default_fusion(collection)),
        )


def _writer_scope(tenant: str, request: pb.ListManifestRequest | pb.ListTenantsRequest) -> Scope:
    origin = checks.short(request.origin, limits.LABEL, "origin") or None
    return Scope(tenant, None, origin=origin, restricted_only=request.restricted_only)


async def _messages(call: Call, documents: Sequence[Document]) -> list[document_pb2.Document]:
    size = sum(len(document.text) + _DOCUMENT_BYTES for document in documents)
    return await call.convert(lambda: list(map(document_message, documents)), size)
