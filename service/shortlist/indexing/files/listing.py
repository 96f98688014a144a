"""Pages through the records of files and folders."""

from collections.abc import Callable
from contextlib import aclosing

from shortlist.catalog import Catalog
from shortlist.indexing.documents import cursor_in
from shortlist.indexing.files.records import scan
from shortlist.values import limits
from shortlist.values.collections import Collection
from shortlist.values.documents import Document, Scope
from shortlist.values.files import FOLDERS


async def page_of_records[T](
    catalog: Catalog, name: str, holder: str, prefix: str, size: int, token: str, shown: Callable[[Document], T | None]
) -> tuple[list[T], str]:
    """Those that are `shown`, and the next page's token. That names a shown record, so it tells nothing of others."""

    async def read(collection: Collection) -> tuple[list[T], str]:
        page, page_bytes, last = list[T](), 0, ""
        async with aclosing(scan(catalog, collection, holder, prefix, cursor_in(token, collection))) as records:
            async for cursor, document in records:
                if (item := shown(document)) is None:
                    continue
                if page and (len(page) == size or page_bytes + len(document.record) > limits.PAGE_BYTES):
                    return page, f"{collection.uid}:{last}"
                page.append(item)
                page_bytes, last = page_bytes + len(document.record) + len(document.id), cursor
        return page, ""

    return await catalog.read(name, read)


async def tenants_with_folders(catalog: Catalog, name: str) -> list[str]:
    holders = await catalog.read(name, lambda it: catalog.store_of(it).tenants(it, Scope("", None)))
    return sorted(holder.removeprefix(FOLDERS) for holder in holders if holder.startswith(FOLDERS))
