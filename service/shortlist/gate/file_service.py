"""shortlist.v1.FileService."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shortlist.catalog import Catalog
from shortlist.gate.auth import Access
from shortlist.gate.calls import Call, Method
from shortlist.gate.uploads import Uploads
from shortlist.indexing.files.files import Files
from shortlist.indexing.files.listing import page_of_records, tenants_with_folders
from shortlist.indexing.files.records import file_from
from shortlist.reading.formats import READER_VERSION, format_of
from shortlist.reading.pool import SandboxPool
from shortlist.resilience.work import compute
from shortlist.v1 import file_pb2 as pb
from shortlist.values import limits
from shortlist.values.checkpoints import checkpointed
from shortlist.values.documents import Document
from shortlist.values.errors import BadInputError, InvalidArgumentError
from shortlist.values.files import FILES, FOLDERS, FileRecord, Terms
from shortlist.wire import checks
from shortlist.wire import files as wire

_DEFAULT_PAGE = 100


class FileService:
    """The calls on files."""

    descriptor = pb.DESCRIPTOR.services_by_name["FileService"]

    def __init__(self, catalog: Catalog, files: Files, uploads: Uploads, sandboxes: SandboxPool) -> None:
        self._catalog = catalog
        self._files = files
        self._uploads = uploads
        self._sandboxes = sandboxes

    def methods(self) -> dict[str, Method]:
        return {
            "PutFile": Method(self._put_file, Access.WRITE, is_upload=True),
            "UpdateFile": Method(self._update_file, Access.WRITE),
            "DeleteFile": Method(self._delete_file, Access.WRITE),
            "GetFile": Method(self._get_file, Access.READ),
            "ListFiles": Method(self._list_files, Access.READ),
            "ListUploads": Method(self._list_uploads, Access.WRITE),
            "ListFolders": Method(self._list_folders, Access.WRITE, needs_tenant=False),
            "SaveRecords": Method(self._save_records, Access.WRITE),
        }

    async def _put_file(self, request: pb.PutFileRequest, call: Call) -> pb.PutFileResponse:
        name, terms = checks.collection(request.collection), wire.read_terms(request, call.grant.require_tenant)
        asked = FileRecord(
            wire.read_path(request.path),
            request.tenant,
            modified=wire.read_time(request.modified),
            url=checks.max_length(request.url, limits.LABEL, "url"),
            metadata=wire.read_file_metadata(request.metadata),
            options=wire.read_options(request.options),
            marks=wire.read_marks(request.marks),
            reader_version=READER_VERSION,
        )
        await self._files.writable(name)
        async with self._uploads.receiving(request, call) as upload:
            read = partial(self._sandboxes.read, upload.file, asked.options, upload.spool, request.tenant)
            asked = replace(asked, checksum=upload.checksum, size=upload.size)
            try:
                file, embedded, removed = await self._files.put(name, asked, terms, read, call.caller)
            except BadInputError as error:
                where = f"line {error.line}: " if error.line else ""
                raise InvalidArgumentError(f"{where}{error}", field="content") from None
        return pb.PutFileResponse(file=wire.file_message(file), embedded=embedded, removed=removed)

    async def _update_file(self, request: pb.UpdateFileRequest, call: Call) -> pb.UpdateFileResponse:
        name, terms = checks.collection(request.collection), wire.read_terms(request, call.grant.require_tenant)
        path = wire.read_path(request.path)
        new_path = wire.read_path(request.move_to, "move_to") if request.move_to else path
        if format_of(new_path) != format_of(path):
            raise InvalidArgumentError(
                "is the name of another kind of file; put the file there instead", field="move_to"
            )
        outcome = await self._files.update(name, path, new_path, partial(_changed, request), terms, call.caller)
        return pb.UpdateFileResponse(
            file=wire.file_message(outcome.file), embedded=outcome.embedded, removed=outcome.removed
        )

    async def _delete_file(self, request: pb.DeleteFileRequest, call: Call) -> pb.DeleteFileResponse:
        name, path = checks.collection(request.collection), wire.read_path(request.path)
        removed = await self._files.delete(name, path, Terms(None, call.grant.require_tenant), call.caller)
        return pb.DeleteFileResponse(removed=removed)

    async def _get_file(self, request: pb.GetFileRequest, call: Call) -> pb.GetFileResponse:
        name, path, view = checks.collection(request.collection), wire.read_path(request.path), _view(request, call)
        file = await self._files.get(name, path, lambda it: view(it) is not None, call.caller)
        return pb.GetFileResponse(file=view(file))

    async def _list_files(self, request: pb.ListFilesRequest, call: Call) -> pb.ListFilesResponse:
        view = _view(request, call)
        files, token = await page_of_records(
            self._catalog,
            checks.collection(request.collection),
            FILES + request.tenant,
            request.prefix,
            checks.int_between(request.page_size, 0, limits.PAGE, "page_size") or _DEFAULT_PAGE,
            checks.max_length(request.page_token, limits.LABEL, "page_token"),
            lambda document: view(file_from(document, request.tenant)),
        )
        return pb.ListFilesResponse(files=files, next_page_token=token, reader_version=READER_VERSION)

    async def _list_uploads(self, request: pb.ListUploadsRequest, call: Call) -> pb.ListUploadsResponse:
        return pb.ListUploadsResponse(
            progress=await self._files.progress(checks.collection(request.collection), call.caller)
        )

    async def _list_folders(self, request: pb.ListFoldersRequest, call: Call) -> pb.ListFoldersResponse:
        def folder(document: Document) -> pb.Folder:
            return wire.folder_from_json(document.record, request.tenant)

        name, token = (
            checks.collection(request.collection),
            checks.max_length(request.page_token, limits.LABEL, "page_token"),
        )
        folders, next_token = await page_of_records(
            self._catalog, name, FOLDERS + request.tenant, "", limits.PAGE, token, folder
        )
        tenants = [] if token else await tenants_with_folders(self._catalog, name)
        others = [tenant for tenant in tenants if tenant != request.tenant and call.grant.covers(tenant)]
        if not call.grant.covers(request.tenant):
            return pb.ListFoldersResponse(other_tenants=others)
        return pb.ListFoldersResponse(folders=folders, next_page_token=next_token, other_tenants=others)

    async def _save_records(self, request: pb.SaveRecordsRequest, call: Call) -> pb.SaveRecordsResponse:
        for field in ("files", "folders", "forgotten_folders"):
            checks.max_items(getattr(request, field), limits.BATCH, field)

        def read() -> tuple[list[FileRecord], dict[str, str]]:
            files = {it.path: wire.read_record(it, request.tenant) for it in checkpointed(request.files)}
            folders = {
                wire.read_path(it.path, "folders.path"): wire.folder_to_json(it) for it in checkpointed(request.folders)
            }
            return list(files.values()), folders

        files, folders = await compute(read)
        for tenant in {tenant for file in files for tenant in file.tenants}:
            call.grant.require_tenant(tenant)
        forgotten = [wire.read_path(path, "forgotten_folders") for path in request.forgotten_folders]
        await self._files.save(checks.collection(request.collection), files, folders, forgotten, call.caller)
        return pb.SaveRecordsResponse()


def _changed(request: pb.UpdateFileRequest, file: FileRecord) -> FileRecord:
    merged = pb.File() if request.replaces_metadata else wire.file_message(file)
    for key, value in request.metadata.items():
        merged.metadata[key].CopyFrom(value)
    file = replace(file, metadata=wire.read_file_metadata(merged.metadata))
    if request.HasField("url"):
        file = replace(file, url=checks.max_length(request.url, limits.LABEL, "url"))
    if request.HasField("marks"):
        file = replace(file, marks=wire.read_marks(request.marks))
    if request.HasField("problem"):
        file = replace(file, problems=(wire.read_problem(request.problem),), is_complete=False)
    return file


def _view(request: pb.GetFileRequest | pb.ListFilesRequest, call: Call) -> Callable[[FileRecord], pb.File | None]:
    """What the caller is shown of each file, if anything."""
    if request.all:
        call.grant.require_access("`all`", Access.WRITE)
        return wire.file_message
    principals = call.grant.principals_for(request.principals)

    def view(file: FileRecord) -> pb.File | None:
        if not file.is_visible_to(principals):
            return None
        if file.is_mixed:
            file = replace(file, principals=(), passages=0, problems=(), notes=(), head_id="")
        return wire.file_message(replace(file, former_origins=()))

    return view
