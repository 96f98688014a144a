"""The calls that an ingest makes on one collection."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import grpc

from shortlist.client import Client, pages, patiently
from shortlist.v1 import file_pb2
from shortlist.v1 import index_pb2 as pb
from shortlist.values import limits
from shortlist.values.batches import batches
from shortlist.values.collections import EMBEDDED_STORE
from shortlist.values.errors import InvalidArgumentError


class RemoteCollection:
    """A collection on the server, which may not exist yet."""

    def __init__(self, client: Client, name: str) -> None:
        self.client = client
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
        return (entry for page in pages(self.index.ListManifest, request) for entry in page.entries)

    def tenants(self) -> pb.ListTenantsResponse:
        return self.index.ListTenants(pb.ListTenantsRequest(collection=self.name))

    def delete(self, tenant: str, ids: Sequence[str]) -> int:
        requests = (
            pb.DeleteDocumentsRequest(collection=self.name, tenant=tenant, ids=ids[start : start + limits.BATCH])
            for start in range(0, len(ids), limits.BATCH)
        )
        return sum(self.index.DeleteDocuments(request).deleted for request in requests)


class RemoteFiles:
    """The files and folders of one tenant. Each call waits while the server is too busy."""

    def __init__(self, client: Client, collection: str, tenant: str) -> None:
        self.tenant = tenant
        self.reader_version = 0
        self._client, self._stub, self._collection = client, client.files, collection

    def files(self, prefix: str = "") -> Iterator[file_pb2.File]:
        request = file_pb2.ListFilesRequest(collection=self._collection, tenant=self.tenant, all=True, prefix=prefix)
        for page in self._client.pages_of_files(request):
            self.reader_version = page.reader_version
            yield from page.files

    def folders(self) -> tuple[dict[str, file_pb2.Folder], list[str]]:
        """By path, and the other tenants that have any."""
        request = file_pb2.ListFoldersRequest(collection=self._collection, tenant=self.tenant)
        replies = list(pages(lambda asked: patiently(lambda: self._stub.ListFolders(asked)), request))
        return {it.path: it for page in replies for it in page.folders}, list(replies[0].other_tenants)

    def save(
        self,
        files: Iterable[file_pb2.File] = (),
        folders: Iterable[file_pb2.Folder] = (),
        forgotten: Sequence[str] = (),
    ) -> None:
        requests = chain(
            (
                file_pb2.SaveRecordsRequest(files=it)
                for it in batches(files, file_pb2.File.ByteSize, limits.MIB, limits.PAGE)
            ),
            (
                file_pb2.SaveRecordsRequest(folders=it)
                for it in batches(folders, file_pb2.Folder.ByteSize, limits.PAGE_BYTES, limits.BATCH)
            ),
            (
                file_pb2.SaveRecordsRequest(forgotten_folders=it)
                for it in batches(forgotten, len, limits.MIB, limits.PAGE)
            ),
        )
        for request in requests:
            request.collection, request.tenant = self._collection, self.tenant
            patiently(partial(self._stub.SaveRecords, request))

    def put(
        self, first: file_pb2.PutFileRequest, rest: Callable[[], Iterator[file_pb2.PutFileRequest]]
    ) -> file_pb2.PutFileResponse:
        first.collection, first.tenant = self._collection, self.tenant
        if len(first.content) == first.size:
            return patiently(lambda: self._client.put_whole_file(first))
        return patiently(lambda: self._stub.PutFile(chain([first], rest())))

    def update(self, request: file_pb2.UpdateFileRequest) -> file_pb2.UpdateFileResponse:
        request.collection, request.tenant = self._collection, self.tenant
        return patiently(lambda: self._stub.UpdateFile(request))

    def delete(self, path: str) -> int:
        request = file_pb2.DeleteFileRequest(collection=self._collection, tenant=self.tenant, path=path)
        return patiently(lambda: self._stub.DeleteFile(request)).removed

    def progress(self) -> dict[str, float]:
        with suppress(grpc.RpcError):
            return dict(
                self._stub.ListUploads(
                    file_pb2.ListUploadsRequest(collection=self._collection, tenant=self.tenant)
                ).progress
            )
        return {}
