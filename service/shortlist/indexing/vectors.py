"""Gives documents that are about to be written their vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shortlist.catalog import Catalog
from shortlist.resilience.deadline import Caller
from shortlist.resilience.work import compute
from shortlist.stores.protocol import Search
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import NO_EMBEDDER, Collection
from shortlist.values.documents import Document, Scope, is_blank
from shortlist.values.errors import InvalidArgumentError
from shortlist.values.vectors import Vector


async def check_own_vectors(
    catalog: Catalog, collection: Collection, documents: Sequence[Document], vector_space: str, caller: Caller
) -> Collection:
    """Those that the caller brought. Returns the collection with their dimensions."""
    lengths = {index: len(document.vector) for index, document in enumerate(documents) if document.vector is not None}
    if not lengths:
        return collection
    collection.check_vector_space(vector_space)
    dimensions = collection.dimensions
    if not dimensions and collection.embedder != NO_EMBEDDER:
        dimensions = await catalog.embedder_of(collection).embedder.dimensions(caller)
    dimensions = dimensions or next(iter(lengths.values()))
    for index, length in lengths.items():
        if length != dimensions:
            hint = "" if collection.embedder == NO_EMBEDDER else "; for your own vectors, use the embedder 'none'"
            raise InvalidArgumentError(
                f"has {length} dimensions, but the collection has {dimensions}{hint}",
                field=f"documents[{index}].vector",
            )
    return replace(collection, dimensions=dimensions)


async def add_vectors(
    catalog: Catalog,
    collection: Collection,
    tenant: str,
    batch: dict[str, Document],
    caller: Caller,
    others: Sequence[Collection] = (),
    former_ids: Sequence[str] = (),
) -> int:
    """To those that lack one. Returns how many could not keep the vector that they had, there or in one of `others`.

    A vector is looked for under the document's own id, and under the `former_ids`.
    """
    if collection.embedder == NO_EMBEDDER:
        return 0
    lacking = [document for document in batch.values() if document.vector is None]
    texts = await compute(lambda: [document.passage for document in checkpointed(lacking)])
    passages = {document.id: text for document, text in zip(lacking, texts, strict=True) if not is_blank(text)}
    if not passages:
        return 0
    embedder = catalog.embedder_of(collection)
    wanted, ids = set(passages.values()), list(dict.fromkeys([*passages, *former_ids]))
    vectors: dict[str, Vector] = {}
    for holder in (collection, *others):
        search = Search(holder, Scope(tenant, principals=None), len(ids), caller.deadline)
        async for stored in catalog.store_of(holder).read(search, ids, vectors=True, keeps=False):
            kept = ((document.passage, document.vector) for document in stored)
            vectors |= {passage: vector for passage, vector in kept if vector is not None and passage in wanted}
    changed = [passage for passage in passages.values() if passage not in vectors]
    if texts := list(dict.fromkeys(changed)):
        vectors.update(zip(texts, await embedder.embed_passages(collection, texts, caller), strict=True))
    batch |= await compute(
        lambda: {id_: replace(batch[id_], vector=vectors[passages[id_]]) for id_ in checkpointed(passages)}
    )
    return len(changed)


def sized_for(collection: Collection, documents: Iterable[Document]) -> Collection:
    """The first vectors fix a collection's dimensions."""
    vectors = (document.vector for document in documents if document.vector is not None)
    return replace(collection, dimensions=collection.dimensions or len(next(vectors, ())))
