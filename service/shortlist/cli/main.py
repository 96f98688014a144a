"""The commands and their options. Each imports its work only when run, which keeps `--help` quick."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shortlist.cli.options import (
    AsJson,
    CollectionName,
    ConfigFile,
    DataDir,
    Filters,
    Principals,
    Server,
    Target,
    Tenant,
    Tls,
)
from shortlist.values.collections import built_in_models
from shortlist.values.errors import ShortlistError


def _group(purpose: str) -> typer.Typer:
    # No pretty tracebacks: they print local variables, which hold keys and documents.
    return typer.Typer(
        help=purpose, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


app = _group("Shortlist turns a question into the few passages an LLM should read.")
collections = _group("List, create, tune and delete collections.")
documents = _group("List and delete documents.")
app.add_typer(collections, name="collections")
app.add_typer(documents, name="documents")

Language = Annotated[
    str, Option(metavar="TAG", help="For a new collection: 'en' picks the faster English models.", show_default=False)
]
EmbedderName = Annotated[
    str, Option(metavar="NAME", help="For a new collection: a configured embedder, or 'none'.", show_default=False)
]
StoreName = Annotated[str, Option(metavar="NAME", help="For a new collection: a configured store.", show_default=False)]
Column = Annotated[str | None, Option(metavar="NAME", help="The column or JSON field that holds this.")]


@app.command()
def demo() -> None:
    """Index a small sample, and show a query before reranking, after it, and with the reranker down."""
    from shortlist.cli.demo import run_demo

    run_demo()


@app.command()
def serve(
    config: ConfigFile = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="[default: 127.0.0.1:50051]")] = None,
    data_dir: DataDir = None,
) -> None:
    """Run the gRPC server until SIGINT or SIGTERM."""
    from shortlist.cli.serve import run_server
    from shortlist.config import load_config

    run_server(load_config(config, data_dir, listen))


@app.command()
def ingest(
    collection: CollectionName,
    paths: Annotated[list[Path], Argument(metavar="PATH...", show_default=False)],
    language: Language = "",
    embedder: EmbedderName = "",
    store: StoreName = "",
    tenant: Annotated[str | None, Option(metavar="NAME", help="Default: a row's own, else the default tenant.")] = None,
    principal: Annotated[
        list[str] | None, Option(metavar="NAME", help="Restrict to this user or group. Repeatable.")
    ] = None,
    public: Annotated[
        bool, Option("--public", help="Lift earlier restrictions where no principals are given.")
    ] = False,
    id_column: Column = None,
    text_column: Column = None,
    title_column: Column = None,
    tenant_column: Column = None,
    principals_column: Column = None,
    number_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Store as a number, not text. Repeatable.")
    ] = None,
    id_prefix: Annotated[str, Option(metavar="TEXT", help="Put before each row's id.", show_default=False)] = "",
    passage_tokens: Annotated[int, Option(min=32, max=100_000, help="The size to split long texts to.")] = 256,
    split_rows: Annotated[
        bool, Option("--split-rows", help="Split long rows that have ids too, as ID#1, ID#2…")
    ] = False,
    replace: Annotated[bool, Option("--replace", help="Overwrite documents that another file wrote.")] = False,
    prune: Annotated[bool, Option("--prune", help="Remove the passages of files gone from these folders.")] = False,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Default: detected.")] = None,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Index files and folders: JSON Lines, JSON, CSV, TSV, Markdown, text, HTML, or an export.

    The collection is created if need be. Run it again to apply only what has changed.
    """
    from shortlist.cli.connection import connect
    from shortlist.cli.ingest import run_ingest
    from shortlist.ingest.options import IngestOptions

    named = {"id": id_column, "text": text_column, "title": title_column, "tenant": tenant_column}
    options = IngestOptions(
        collection=collection,
        language=language,
        embedder=embedder,
        store=store,
        tenant=tenant,
        principals=tuple(principal or ()),
        public=public,
        columns={role: name for role, name in (named | {"principals": principals_column}).items() if name},
        number_columns=tuple(number_column or ()),
        id_prefix=id_prefix,
        passage_tokens=passage_tokens,
        split_rows=split_rows,
        replace=replace,
        prune=prune,
        encoding=encoding,
    )
    raise typer.Exit(run_ingest(connect(Target(server, data_dir, config, tls), may_create=True), paths, options))


@app.command()
def search(
    collection: CollectionName,
    query: Annotated[str, Argument(metavar="QUERY", show_default=False)],
    top_k: Annotated[int, Option("--top-k", "-k", min=1, max=1000, help="How many hits.")] = 5,
    candidates: Annotated[
        int, Option(min=0, max=1000, help="How many to rerank.  [default: 20]", show_default=False)
    ] = 0,
    reranker: Annotated[str, Option(metavar="NAME", help="A configured reranker, or 'noop'.", show_default=False)] = "",
    min_rerank_score: Annotated[float | None, Option(help="Drop hits that the reranker scores lower.")] = None,
    channel: Annotated[list[str] | None, Option(metavar="NAME", help="Only 'keyword' or only 'dense'.")] = None,
    tenant: Tenant = "",
    principal: Principals = None,
    where: Filters = None,
    deadline_ms: Annotated[int | None, Option(min=1, help="Answer within this time, degrading if need be.")] = None,
    explain: Annotated[bool, Option("--explain", help="Show every candidate and what dropped it.")] = False,
    why_not: Annotated[list[str] | None, Option(metavar="ID", help="Explain this document too. Repeatable.")] = None,
    context: Annotated[
        int | None, Option(metavar="TOKENS", min=16, max=1_000_000, help="Print passages for a prompt.")
    ] = None,
    as_json: AsJson = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Ask a question, and see where each stage placed the hits."""
    from shortlist.cli.messages import parse_filter
    from shortlist.cli.search import run_search
    from shortlist.v1.retrieval_pb2 import ContextOptions, RetrieveRequest

    request = RetrieveRequest(
        collection=collection,
        query=query,
        top_k=top_k,
        candidates=candidates,
        reranker=reranker,
        min_rerank_score=min_rerank_score,
        channels=channel,
        tenant=tenant,
        principals=principal,
        filter=parse_filter(where),
        explain=explain,
        explain_ids=why_not,
        context=ContextOptions(max_tokens=context) if context else None,
    )
    run_search(Target(server, data_dir, config, tls), request, deadline_ms, as_json)


@app.command("eval")
def evaluate(
    path: Annotated[Path, Argument(metavar="PATH", help="A BEIR folder, or a file of questions and expected ids.")],
    collection: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The collection to ask. A BEIR folder is ingested into it, or into a temporary one.",
            show_default=False,
        ),
    ] = "",
    reranker: Annotated[
        list[str] | None, Option(metavar="NAME", help="Repeatable. Default: the configured chain.")
    ] = None,
    language: Language = "",
    embedder: EmbedderName = "",
    store: StoreName = "",
    tenant: Tenant = "",
    principal: Principals = None,
    max_queries: Annotated[int, Option(min=1, help="Draw at most this many, at random.")] = 300,
    seed: Annotated[int, Option(help="For that draw, and for the halves.")] = 0,
    max_depth: Annotated[int, Option(min=0, max=50, help="Sweep rerank depths up to this; 0 for no sweep.")] = 40,
    precision: Annotated[
        float, Option(min=0, max=1, help="The share of answered questions that should be right.")
    ] = 0.9,
    lists: Annotated[
        Path | None, Option(metavar="FILE", help="Rerank these ready-made candidate lists instead.")
    ] = None,
    min_ndcg: Annotated[
        float | None, Option(help="Exit with 1 if the last row's nDCG@10 is lower, or a call degraded.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page.")] = None,
    as_json: AsJson = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Measure each stage on judged questions, and recommend depth, fusion, prior and threshold."""
    from shortlist.cli.evaluate import run_eval
    from shortlist.evaluation.plan import Plan

    plan = Plan(
        path=path,
        collection=collection,
        # Ready-made lists belong to no collection whose language could pick the reranker.
        rerankers=tuple(reranker or [built_in_models(language) if lists and language else ""]),
        language=language,
        embedder=embedder,
        store=store,
        tenant=tenant,
        principals=tuple(principal or ()),
        max_queries=max_queries,
        seed=seed,
        max_depth=max_depth,
        precision=precision,
        lists=lists,
    )
    raise typer.Exit(run_eval(Target(server, data_dir, config, tls), plan, min_ndcg, report, as_json))


@app.command()
def check(config: ConfigFile = None) -> None:
    """Probe each configured dependency in English and Chinese, and say what is wrong."""
    from shortlist.cli.check import run_check
    from shortlist.config import load_config

    raise typer.Exit(run_check(load_config(config)))


@app.command()
def health(server: Server = None, data_dir: DataDir = None, config: ConfigFile = None, tls: Tls = False) -> None:
    """Exit with 0 if the server is running and serving."""
    from shortlist.cli.manage import check_health

    check_health(Target(server, data_dir, config, tls))


@app.command()
def export(
    collection: CollectionName,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: standard output.")] = None,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Write a collection, with every tenant, permission and vector, as JSON Lines that `ingest` restores."""
    from shortlist.cli.manage import export_collection

    export_collection(Target(server, data_dir, config, tls), collection, file)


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
            help="The API's RankingSettings as JSON: fusion, candidates, prior, min_rerank_score… '{}' resets them.",
        ),
    ],
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Replace a collection's ranking defaults."""
    from shortlist.cli import manage

    manage.update_collection(Target(server, data_dir, config, tls), collection, ranking)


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
    as_json: AsJson = False,
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """List the documents that a tenant and principals may read, one a line."""
    from shortlist.cli import manage

    manage.list_documents(Target(server, data_dir, config, tls), collection, tenant, principal or [], where, as_json)


@documents.command("delete")
def delete_documents(
    collection: CollectionName,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", show_default=False)] = None,
    where: Filters = None,
    file: Annotated[Path | None, Option(metavar="PATH", help="Everything that was ingested from this file.")] = None,
    tenant: Tenant = "",
    server: Server = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    tls: Tls = False,
) -> None:
    """Delete documents by id, by filter, or by the file they came from."""
    from shortlist.cli import manage

    if sum(map(bool, (ids, where, file))) != 1:
        raise typer.BadParameter("give ids, --filter or --file, and only one of them")
    manage.delete_documents(Target(server, data_dir, config, tls), collection, tenant, ids or [], where, file)


def main() -> None:
    # Set before NumPy, faiss and gRPC load. Each search is one small product, which extra threads only slow down.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="shortlist")
    except Exception as error:
        sys.exit(f"error: {_explain(error)}")


def _explain(error: Exception) -> str:
    import grpc

    if isinstance(error, grpc.RpcError):
        if error.code() is grpc.StatusCode.UNAVAILABLE and not error.trailing_metadata():
            return (
                f"cannot reach the server; is `shortlist serve` running there, and does it use TLS? ({error.details()})"
            )
        hints = {
            grpc.StatusCode.UNAUTHENTICATED: "; this command sends the key in SHORTLIST_API_KEY",
            grpc.StatusCode.PERMISSION_DENIED: "; pass --tenant" if str(error.details()).startswith("tenant") else "",
        }
        return f"{error.details()}{hints.get(error.code(), '')} ({error.code().name})"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, UnicodeEncodeError):
        return "an argument is not valid text in this terminal's encoding"
    if isinstance(error, ShortlistError):
        return str(error)
    raise error
