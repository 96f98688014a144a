"""The `collections` and `documents` commands and their options."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shortlist.cli.options import (
    AsJson,
    CollectionName,
    ConfigFile,
    DataDir,
    EmbedderName,
    Filters,
    Language,
    Principals,
    Server,
    SourceFilter,
    StoreName,
    Target,
    Tenant,
    Tls,
    command_group,
)

collections = command_group("List, create, tune, reindex and delete collections.")
documents = command_group("List and delete documents, and list their sources.")


@collections.command("list")
def list_collections(
    tenant: Tenant = "",
    as_json: AsJson = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """List the collections, and how many documents a tenant has in each."""
    from shortlist.cli import manage

    manage.list_collections(Target(server, data_dir, config, tls), tenant, as_json)


@collections.command("create")
def create_collection(
    collection: CollectionName,
    language: Language = "",
    embedder: EmbedderName = "",
    store: StoreName = "",
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Create an empty collection."""
    from shortlist.cli import manage

    manage.create_collection(Target(server, data_dir, config, tls), collection, language, embedder, store)


@collections.command("update")
def update_collection(
    collection: CollectionName,
    ranking: Annotated[
        str,
        Argument(
            metavar="RANKING",
            help="JSON with fusion, candidates, min_rerank_score, boosts, synonyms… null resets one, and '{}' all.",
        ),
    ],
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Change the ranking defaults that RANKING names, and keep the others."""
    from shortlist.cli import manage

    manage.update_collection(Target(server, data_dir, config, tls), collection, ranking)


@collections.command("reindex")
def reindex_collection(
    collection: CollectionName,
    embedder: Annotated[str, Option(metavar="NAME", help="Default: the present one.", show_default=False)] = "",
    store: Annotated[str, Option(metavar="NAME", help="Default: the present one.", show_default=False)] = "",
    language: Annotated[
        str | None,
        Option(metavar="TAG", help="Picks the stemmer and the default reranker; '' is any. Default: as now."),
    ] = None,
    wait: Annotated[bool, Option(help="Show the progress until it has switched.")] = True,
    cancel: Annotated[bool, Option("--cancel", help="Drop the reindex that is in progress.")] = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Build a collection anew beside itself, and switch to that. It answers and takes writes throughout."""
    from shortlist.cli import reindex
    from shortlist.v1.index_pb2 import ReindexCollectionRequest

    target = Target(server, data_dir, config, tls)
    if cancel:
        reindex.cancel_reindex(target, collection)
    else:
        request = ReindexCollectionRequest(name=collection, embedder=embedder, store=store, language=language)
        reindex.run_reindex(target, request, wait=wait)


@collections.command("delete")
def delete_collection(
    collection: CollectionName,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Delete a collection, with every tenant's documents."""
    from shortlist.cli import manage

    if not yes:
        typer.confirm(f"Delete {collection!r} with every tenant's documents?", abort=True)
    manage.delete_collection(Target(server, data_dir, config, tls), collection)


@documents.command("list")
def list_documents(
    collection: CollectionName,
    tenant: Tenant = "",
    principal: Principals = None,
    where: Filters = None,
    source: SourceFilter = None,
    as_json: AsJson = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """List the documents that a tenant and principals may read, one a line."""
    from shortlist.cli import manage

    request = manage.listing(collection, tenant, principal, where, source)
    manage.list_documents(Target(server, data_dir, config, tls), request, as_json)


@documents.command("sources")
def list_sources(
    collection: CollectionName,
    tenant: Tenant = "",
    principal: Principals = None,
    where: Filters = None,
    source: SourceFilter = None,
    as_json: AsJson = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """List each source, and how many of its passages a tenant and principals may read."""
    from shortlist.cli import manage

    request = manage.listing(collection, tenant, principal, where, source)
    manage.list_sources(Target(server, data_dir, config, tls), request, as_json)


@documents.command("delete")
def delete_documents(
    collection: CollectionName,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", show_default=False)] = None,
    where: Filters = None,
    source: SourceFilter = None,
    file: Annotated[
        Path | None,
        Option(metavar="PATH", help="Everything that was ingested from this file: its path, or NAME/PATH after --as."),
    ] = None,
    tenant: Tenant = "",
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Delete documents by id, by filter or source, or by the file they came from."""
    from shortlist.cli import manage
    from shortlist.cli.messages import parse_filter

    if sum(map(bool, (ids, where or source, file))) != 1:
        raise typer.BadParameter("give ids, or --filter and --source, or --file, and only one of them")
    target = Target(server, data_dir, config, tls)
    manage.delete_documents(target, collection, tenant, ids or [], parse_filter(where, source), file)
