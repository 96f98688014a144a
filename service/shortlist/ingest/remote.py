"""The calls that an ingest makes on one collection."""

from collections.abc import Iterator, Sequence

import grpc

from shortlist.client import Client
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits
from shortlist.values.collections import EMBEDDED_STORE
from shortlist.values.errors import InvalidArgumentError


class RemoteCollection:
    """A collection on the server, which may not exist yet."""

    def __init__(self, client: Client, name: str) -> None:
        self.index = client.index
        self.name = name

    def find(self) -> pb.Collection | None:
        try:
            return self.index.GetCollection(pb.GetCollectionRequest(name=self.name)).collection
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.NOT_FOUND:
                return None
            raise

    def ensure(self, asked: pb.CreateCollectionRequest, otherwise: pb.Collection | None = None) -> pb.Collection:
        """The collection, created if need be as `asked` and, where that is silent, like `otherwise`."""
        settings = ("language", "embedder", "store")
        if existing := self.find():
            for setting in settings:
                if getattr(asked, setting) not in ("", getattr(existing, setting)):
                    was = getattr(existing, setting) or "any"
                    raise InvalidArgumentError(
                        f"{self.name} already exists, with the {setting} {was}", field=f"--{setting}"
                    )
            return existing
        request = pb.CreateCollectionRequest(name=self.name)
        if otherwise:
            request.language, request.embedder = otherwise.language, otherwise.embedder
            # With replicas, only an engine is seen by them all.
            if self.index.ListCollections(pb.ListCollectionsRequest()).default_store == EMBEDDED_STORE:
                request.store = otherwise.store
        request.MergeFrom(asked)
        return self.index.CreateCollection(request).collection

    def manifest(self, tenant: str, origin: str = "") -> Iterator[pb.ManifestEntry]:
        request = pb.ListManifestRequest(collection=self.name, tenant=tenant, origin=origin)
        while True:
            page = self.index.ListManifest(request)
            yield from page.entries
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def tenants(self, origin: str = "") -> pb.ListTenantsResponse:
        return self.index.ListTenants(pb.ListTenantsRequest(collection=self.name, origin=origin))

    def upsert(self, tenant: str, document: Document) -> None:
        self.index.UpsertDocuments(pb.UpsertDocumentsRequest(collection=self.name, tenant=tenant, documents=[document]))

    def entries(self, tenant: str, ids: Sequence[str]) -> dict[str, pb.ManifestEntry]:
        """An id that is too long is left out here, and reported when its document is written."""
        if not (ids := [id_ for id_ in ids if len(id_) <= limits.ID]):
            return {}
        request = pb.ListManifestRequest(collection=self.name, tenant=tenant, ids=ids)
        return {entry.id: entry for entry in self.index.ListManifest(request).entries}

    def delete(self, tenant: str, ids: Sequence[str]) -> int:
        requests = (
            pb.DeleteDocumentsRequest(collection=self.name, tenant=tenant, ids=ids[start : start + limits.BATCH])
            for start in range(0, len(ids), limits.BATCH)
        )
        return sum(self.index.DeleteDocuments(request).deleted for request in requests)
