"""`shortlist files`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shortlist.cli.options import AsJson, CollectionName, Principals, Target, Tenant, command_group, with_target

if TYPE_CHECKING:
    from shortlist.client import Client
    from shortlist.v1.file_pb2 import File

files = command_group("List, show and delete files, with their readers and problems.")

FilePath = Annotated[str, Argument(metavar="PATH", help="As `files list` shows it.", show_default=False)]


@files.command("list")
@with_target
def list_files(
    target: Target,
    collection: CollectionName,
    prefix: Annotated[
        str, Argument(metavar="[PREFIX]", help="Only paths that start with this.", show_default=False)
    ] = "",
    tenant: Tenant = "",
    principal: Principals = None,
    public: Annotated[bool, Option("--public", help="Only what anyone in the tenant may read.")] = False,
    problems: Annotated[bool, Option("--problems", help="Only files that are not stored whole.")] = False,
    as_json: AsJson = False,
) -> None:
    """List each file's path, passages, readers and first problem. A read key gets those that it may read."""
    from shortlist.cli.connection import connect
    from shortlist.cli.messages import one_line, to_json
    from shortlist.v1.file_pb2 import ListFilesRequest

    def read(client: Client, every: bool) -> list[File]:
        request = ListFilesRequest(collection=collection, tenant=tenant, prefix=prefix, principals=principal, all=every)
        return [
            file for page in client.pages_of_files(request) for file in page.files if not problems or _problems(file)
        ]

    with connect(target) as client:
        listed = read(client, False) if principal or public else _as_the_key_allows(client, read)
    for file in sorted(listed, key=lambda file: file.path):
        cells = (file.path, f"{file.passages:,} passages", _readers(file), *_problems(file)[:1])
        print(to_json(file) if as_json else "\t".join(one_line(cell, 2_048) for cell in cells))


@files.command("show")
@with_target
def show_file(
    target: Target, collection: CollectionName, path: FilePath, tenant: Tenant = "", as_json: AsJson = False
) -> None:
    """Show one file's record."""
    from shortlist.cli.connection import connect
    from shortlist.cli.messages import one_line, to_json
    from shortlist.v1.file_pb2 import GetFileRequest
    from shortlist.wire.documents import read_metadata

    def read(client: Client, every: bool) -> File:
        return client.files.GetFile(GetFileRequest(collection=collection, tenant=tenant, path=path, all=every)).file

    with connect(target) as client:
        file = _as_the_key_allows(client, read)
    facts = [
        ("path", file.path),
        ("url", file.url),
        ("readers", _readers(file)),
        ("tenants", ", ".join(map(repr, file.tenants)) if any(file.tenants) else ""),
        ("passages", f"{file.passages:,}"),
        ("size", file.checksum and f"{file.size:,} bytes"),
        ("modified", file.modified),
        ("SHA-256", file.checksum),
        *(("metadata", f"{key}={value}") for key, value in sorted(read_metadata(file.metadata, "").items())),
        *(("problem", problem) for problem in _problems(file)),
        *(("note", note) for note in file.notes),
    ]
    print(
        to_json(file, indent=2)
        if as_json
        else "\n".join(f"{name:10}{one_line(value, 2_048)}" for name, value in facts if value)
    )


@files.command("delete")
@with_target
def delete_files(
    target: Target,
    collection: CollectionName,
    paths: Annotated[
        list[str], Argument(metavar="PATH...", help="One that ends in / is a whole folder.", show_default=False)
    ],
    tenant: Tenant = "",
) -> None:
    """Delete files with their passages. Their folder's next ingest brings back those that are still in it."""
    from shortlist.cli.connection import connect
    from shortlist.mirror.remote import RemoteFiles
    from shortlist.values.errors import NoSuchFileError, quoted

    with connect(target) as client:
        remote, doomed = RemoteFiles(client, collection, tenant), list[str]()
        for path in paths:
            if not (found := [it.path for it in remote.files(path) if path.endswith("/") or it.path == path]):
                raise NoSuchFileError(f"nothing was deleted: there is no file at {quoted(path)}; a folder ends in /")
            doomed += found
        removed = [remote.delete(path) for path in dict.fromkeys(doomed)]
    print(f"Deleted {len(removed):,} files, with {sum(removed):,} passages.")


def _as_the_key_allows[T](client: Client, read: Callable[[Client, bool], T]) -> T:
    import grpc

    try:
        return read(client, True)
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.PERMISSION_DENIED:
            raise
    return read(client, False)


def _readers(file: File) -> str:
    readers = ", ".join([*(["everyone"] if file.public else []), *file.principals]) or "nobody"
    return f"by row: {readers}" if file.is_mixed else readers


def _problems(file: File) -> list[str]:
    named = [f"line {it.line}: {it.message}" if it.line else it.message for it in file.problems]
    return named or ([] if file.is_complete else ["it is not complete, and is read again when it is next put"])
