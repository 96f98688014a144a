"""Saves and reads the records of files and folders. Their JSON is part of the stored format."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any

import orjson

from shortlist.catalog import Catalog
from shortlist.stores.protocol import Search, Write
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.files import FILES, FileRecord, Marks, Problem, Readers, ReadOptions

_BLANK = FileRecord("", "")
_PARTS: dict[str, Callable[[Any], object]] = {
    "problems": lambda problems: tuple(Problem(**fields) for fields in problems),
    "options": lambda fields: ReadOptions(**_with_tuples(fields)),
    "given_readers": lambda fields: Readers(**_with_tuples(fields)),
    "marks": lambda fields: Marks(**_with_tuples(fields)),
}


def saving(*files: FileRecord) -> Write:
    """For files of one tenant."""
    return Write(FILES + files[0].tenant, [Document(file.path, "", record=_to_json(file)) for file in files])


def forgetting(file: FileRecord) -> Write:
    return Write(FILES + file.tenant, deleted=[file.path])


def file_from(document: Document, tenant: str) -> FileRecord:
    fields = _with_tuples(orjson.loads(document.record))
    for name in fields.keys() & _PARTS:
        fields[name] = _PARTS[name](fields[name])
    return FileRecord(document.id, tenant, **fields)


async def find_files(catalog: Catalog, collection: Collection, tenant: str, paths: Iterable[str]) -> list[FileRecord]:
    async def read(current: Collection) -> list[FileRecord]:
        search = Search(current, Scope(FILES + tenant, None), len(ids))
        found = await catalog.store_of(current).documents(search, ids)
        return [file_from(document, tenant) for document in found.values()]

    ids = list(paths)
    return await catalog.following(collection, read)


async def scan(
    catalog: Catalog, collection: Collection, holder: str, prefix: str, after: str
) -> AsyncGenerator[tuple[str, Document]]:
    """The records in the tenant `holder` whose paths start with `prefix`, each with the cursor that follows it."""
    store = catalog.store_of(collection)
    while True:
        search = Search(collection, Scope(holder, None), limits.PAGE)
        listed = await store.list_ids(search, after)
        cursors = {entry.id: entry.cursor for entry in listed if entry.id.startswith(prefix)}
        async for documents in store.read(search, list(cursors), keeps=False):
            for document in documents:
                yield cursors[document.id], document
            # The caller works on each as it comes, and a store in this process may never have to wait.
            await asyncio.sleep(0)
        if len(listed) < search.limit:
            return
        after = listed[-1].cursor


def _to_json(file: FileRecord) -> str:
    names = (name for name in FileRecord.__slots__ if name not in ("path", "tenant"))
    fields = {name: value for name in names if (value := getattr(file, name)) != getattr(_BLANK, name)}
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS).decode()


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
