"""The `collections` and `documents` commands and their options."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shortlist.cli.options import (
    AsJson,
    CollectionName,
    EmbedderName,
    Filters,
    Language,
    Principals,
    SourceFilter,
    StoreName,
    Target,
    Tenant,
    command_group,
    with_target,
)

collections = command_group("List, create, tune, reindex and delete collections.")
documents = command_group("List and delete documents, and list their sources.")


@collections.command("list")
@with_target
def list_collections(target: Target, tenant: Tenant = "", as_json: AsJson = False) -> None:
    """List the collections, and how many documents a tenant has in each."""
    from shortlist.cli import manage

    manage.list_collections(target, tenant, as_json)


@collections.command("create")
@with_target
def create_collection(
    target: Target,
    collection: CollectionName,
    language: Language = "",
    embedder: EmbedderName = "",
    store: StoreName = "",
) -> None:
    """Create an empty collection."""
    from shortlist.cli import manage

    manage.create_collection(target, collection, language, embedder, store)


@collections.command("update")
@with_target
def update_collection(
    target: Target,
    collection: CollectionName,
    ranking: Annotated[
        str,
        Argument(
            metavar="RANKING",
            help="JSON with fusion, candidates, min_rerank_score, boosts, synonyms… null resets one, and '{}' all.",
        ),
    ],
) -> None:
    """Change the ranking defaults that RANKING names, and keep the others."""
    from shortlist.cli import manage

    manage.update_collection(target, collection, ranking)


@collections.command("reindex")
@with_target
def reindex_collection(
    target: Target,
    collection: CollectionName,
    embedder: Annotated[str, Option(metavar="NAME", help="Default: the present one.", show_default=False)] = "",
    store: Annotated[str, Option(metavar="NAME", help="Default: the present one.", show_default=False)] = "",
    language: Annotated[
        str | None,
        Option(metavar="TAG", help="Picks the stemmer and the default reranker; '' is any. Default: as now."),
    ] = None,
    wait: Annotated[bool, Option(help="Show the progress until it has switched.")] = True,
    cancel: Annotated[bool, Option("--cancel", help="Drop the reindex that is in progress.")] = False,
) -> None:
    """Build a collection anew beside itself, and switch to that. It answers and takes writes throughout."""
    from shortlist.cli import reindex
    from shortlist.v1.index_pb2 import ReindexCollectionRequest

    if cancel:
        reindex.cancel_reindex(target, collection)
    else:
        request = ReindexCollectionRequest(name=collection, embedder=embedder, store=store, language=language)
        reindex.run_reindex(target, request, wait=wait)


@collections.command("delete")
@with_target
def delete_collection(
    target: Target, collection: CollectionName, yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False
) -> None:
    """Delete a collection, with every tenant's documents."""
    from shortlist.cli import manage

    if not yes:
        typer.confirm(f"Delete {collection!r} with every tenant's documents?", abort=True)
    manage.delete_collection(target, collection)


@documents.command("list")
@with_target
def list_documents(
    target: Target,
    collection: CollectionName,
    tenant: Tenant = "",
    principal: Principals = None,
    where: Filters = None,
    source: SourceFilter = None,
    as_json: AsJson = False,
) -> None:
    """List the documents that a tenant and principals may read, one a line."""
    from shortlist.cli import manage

    request = manage.listing(collection, tenant, principal, where, source)
    manage.list_documents(target, request, as_json)


@documents.command("sources")
@with_target
def list_sources(
    target: Target,
    collection: CollectionName,
    tenant: Tenant = "",
    principal: Principals = None,
    where: Filters = None,
    source: SourceFilter = None,
    as_json: AsJson = False,
) -> None:
    """List each source, and how many of its passages a tenant and principals may read."""
    from shortlist.cli import manage

    request = manage.listing(collection, tenant, principal, where, source)
    manage.list_sources(target, request, as_json)


@documents.command("delete")
@with_target
def delete_documents(
    target: Target,
    collection: CollectionName,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", show_default=False)] = None,
    where: Filters = None,
    source: SourceFilter = None,
    file: Annotated[
        Path | None,
        Option(metavar="PATH", help="Everything that was ingested from this file: its path, or NAME/PATH after --as."),
    ] = None,
    tenant: Tenant = "",
) -> None:
    """Delete documents by id, by filter or source, or by the file they came from."""
    from shortlist.cli import manage
    from shortlist.cli.messages import parse_filter

    if sum(map(bool, (ids, where or source, file))) != 1:
        raise typer.BadParameter("give ids, or --filter and --source, or --file, and only one of them")
    manage.delete_documents(target, collection, tenant, ids or [], parse_filter(where, source), file)
