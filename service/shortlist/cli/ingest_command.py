"""The `ingest` command and its options."""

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
from shortlist.mirror.options import IngestOptions

Column = Annotated[str | None, Option(metavar="NAME", help="The column or JSON field that holds this.")]


@with_target
def ingest(
    target: Target,
    collection: CollectionName,
    paths: Annotated[list[Path], Argument(metavar="PATH...", show_default=False)],
    name: Annotated[
        str | None, Option("--as", metavar="NAME", help="Name the folder. Default: the last part of its path.")
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="Make each source a link: this, and the file's path.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Leave out, as a line of .gitignore would. Repeatable.")
    ] = None,
    no_ignore: Annotated[bool, Option("--no-ignore", help="Disregard .gitignore and .shortlistignore.")] = False,
    list_skipped: Annotated[bool, Option("--list-skipped", help="Name each file that is left out.")] = False,
    metadata: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For every passage that lacks the key. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the new passages and the plan, and store nothing.")
    ] = False,
    language: Language = "",
    embedder: EmbedderName = "",
    store: StoreName = "",
    vector_space: Annotated[
        str | None, Option(metavar="MODEL", help="The model that made the rows' own vectors.")
    ] = None,
    tenant: Annotated[
        str | None, Option(metavar="NAME", help="Default: what the file names or had. '' is the default tenant.")
    ] = None,
    access: Annotated[
        Path | None, Option(metavar="FILE", help='Who may read each path, as lines such as "HR/" = ["hr"].')
    ] = None,
    principal: Annotated[
        list[str] | None, Option(metavar="NAME", help="Restrict this path to a user or group. Repeatable.")
    ] = None,
    public: Annotated[
        bool, Option("--public", help="Open this path to everyone in the tenant, but for what is restricted already.")
    ] = False,
    lift_restrictions: Annotated[
        bool, Option("--lift-restrictions", help="Let these rules open files that were restricted before.")
    ] = False,
    drop_rule: Annotated[
        list[str] | None, Option(metavar="PATH", help="Forget the rule of this path, such as share/HR. Repeatable.")
    ] = None,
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
    id_prefix: Annotated[str | None, Option(metavar="TEXT", help="Put before each row's id.")] = None,
    passage_tokens: Annotated[
        int | None, Option(min=32, max=100_000, help="The size to split long texts to.  [default: 256]")
    ] = None,
    split_rows: Annotated[
        bool | None, Option("--split-rows/--whole-rows", help="Split long rows that have ids too, as ID#1, ID#2…")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Overwrite rows of the same id, or a single file of the same name.")
    ] = False,
    prune: Annotated[bool, Option("--prune", help="Remove the passages of files gone from these folders.")] = False,
    force: Annotated[bool, Option("--force", help="Prune even most of a folder.")] = False,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Default: detected.")] = None,
) -> None:
    """Index files and folders: PDF, Office, Markdown, HTML, text, JSON, CSV and more, or an export.

    The collection is created if need be. Run it again to apply only what has changed. The flags on
    access and on reading are remembered with the folder.
    """
    from shortlist.cli.connection import connect, connect_if_there_is_data
    from shortlist.cli.ingest import parse_metadata, run_dry, run_ingest

    named = {"id": id_column, "text": text_column, "title": title_column, "tenant": tenant_column}
    columns = {
        role: column for role, column in (named | {"principals": principals_column}).items() if column is not None
    }
    reading = {
        "columns": columns or None,
        "plain_columns": plain_column,
        "number_columns": number_column,
        "id_prefix": id_prefix,
        "passage_tokens": passage_tokens,
        "split_rows": split_rows,
        "encoding": encoding,
        "vector_space": vector_space,
    }
    options = IngestOptions(
        collection=collection,
        language=language,
        embedder=embedder,
        store=store,
        tenant=tenant,
        name=name and name.rstrip("/"),
        access=access,
        principals=tuple(principal or ()),
        public=public,
        lift_restrictions=lift_restrictions,
        dropped_rules=tuple(path.strip("/") for path in drop_rule or ()),
        reading={field: value for field, value in reading.items() if value is not None},
        base_url=base_url,
        excluded=tuple(exclude) if exclude else None,
        uses_ignore_files=not no_ignore,
        metadata=parse_metadata(metadata or (), plain_column or ()),
        replace=replace,
        prune=prune,
        force=force,
        lists_skipped=list_skipped,
    )
    if dry_run:
        raise typer.Exit(run_dry(connect_if_there_is_data(target), paths, options))
    raise typer.Exit(run_ingest(connect(target, may_create=True), paths, options))
