"""The `ingest` command and its options."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shortlist.cli.options import (
    CollectionName,
    EmbedderName,
    Language,
    StoreName,
    Target,
    with_target,
)
from shortlist.ingest.options import PASSAGE_TOKENS, IngestOptions

Column = Annotated[str | None, Option(metavar="NAME", help="The column or JSON field that holds this.")]


@with_target
def ingest(
    target: Target,
    collection: CollectionName,
    paths: Annotated[list[Path], Argument(metavar="PATH...", show_default=False)],
    tree_name: Annotated[
        str | None, Option("--as", metavar="NAME", help="Name the folder, so that any copy of it is the same source.")
    ] = None,
    base_url: Annotated[
        str, Option(metavar="URL", help="Make each source a link: this, and the file's path.", show_default=False)
    ] = "",
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Leave out, as a line of .gitignore would. Repeatable.")
    ] = None,
    no_ignore: Annotated[bool, Option("--no-ignore", help="Disregard .gitignore and .shortlistignore.")] = False,
    metadata: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For every passage that lacks the key. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the passages, and store nothing.")] = False,
    language: Language = "",
    embedder: EmbedderName = "",
    store: StoreName = "",
    vector_space: Annotated[
        str, Option(metavar="MODEL", help="The model that made the rows' own vectors.", show_default=False)
    ] = "",
    tenant: Annotated[
        str | None, Option(metavar="NAME", help="Default: what the file names or had. '' is the default tenant.")
    ] = None,
    principal: Annotated[
        list[str] | None, Option(metavar="NAME", help="Restrict to this user or group. Repeatable.")
    ] = None,
    public: Annotated[
        bool, Option("--public", help="Open to everyone in the tenant what states no principals, even if it had some.")
    ] = False,
    id_column: Column = None,
    text_column: Column = None,
    title_column: Column = None,
    tenant_column: Column = None,
    principals_column: Column = None,
    plain_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Not about access, whatever its name suggests. Repeatable.")
    ] = None,
    number_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Store as a number, not text. Repeatable.")
    ] = None,
    id_prefix: Annotated[str, Option(metavar="TEXT", help="Put before each row's id.", show_default=False)] = "",
    passage_tokens: Annotated[
        int, Option(min=32, max=100_000, help="The size to split long texts to.")
    ] = PASSAGE_TOKENS,
    split_rows: Annotated[
        bool, Option("--split-rows", help="Split long rows that have ids too, as ID#1, ID#2…")
    ] = False,
    replace: Annotated[
        bool, Option("--replace", help="Overwrite ids that another file wrote; with --as, a copy of the tree.")
    ] = False,
    prune: Annotated[bool, Option("--prune", help="Remove the passages of files gone from these folders.")] = False,
    force: Annotated[
        bool, Option("--force", help="Prune even most of a folder, or other tenants' part of it.")
    ] = False,
    keep_both: Annotated[bool, Option("--keep-both", help="Ingest a folder that looks like a second copy.")] = False,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Default: detected.")] = None,
) -> None:
    """Index files and folders: PDF, Office, Markdown, HTML, text, JSON, CSV and more, or an export.

    The collection is created if need be. Run it again to apply only what has changed.
    """
    from shortlist.cli.connection import connect
    from shortlist.cli.ingest import parse_metadata, run_dry, run_ingest

    named = {"id": id_column, "text": text_column, "title": title_column, "tenant": tenant_column}
    options = IngestOptions(
        collection=collection,
        language=language,
        embedder=embedder,
        store=store,
        vector_space=vector_space,
        tenant=tenant,
        principals=tuple(principal or ()),
        public=public,
        columns={role: name for role, name in (named | {"principals": principals_column}).items() if name},
        plain_columns=tuple(plain_column or ()),
        number_columns=tuple(number_column or ()),
        id_prefix=id_prefix,
        passage_tokens=passage_tokens,
        split_rows=split_rows,
        replace=replace,
        prune=prune,
        force=force,
        encoding=encoding,
        tree_name=tree_name and tree_name.rstrip("/"),
        keep_both=keep_both,
        base_url=base_url,
        excluded=tuple(exclude or ()),
        uses_ignore_files=not no_ignore,
        metadata=parse_metadata(metadata or (), plain_column or ()),
    )
    connection = partial(connect, target)
    if dry_run:
        raise typer.Exit(run_dry(connection(), paths, options))
    raise typer.Exit(run_ingest(connection(may_create=True), paths, options))
