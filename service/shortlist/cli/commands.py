"""The commands and their options. Each imports its work only when run, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shortlist.cli.huge_pages import restart_with_huge_pages
from shortlist.cli.manage_commands import collections, documents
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
    StoreName,
    Target,
    Tenant,
    Tls,
    command_group,
)
from shortlist.values.collections import Reading, default_reranker

app = command_group("Shortlist turns a question into the few passages an LLM should read.")
app.add_typer(collections, name="collections")
app.add_typer(documents, name="documents")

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
    restart_with_huge_pages()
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
        plain_columns=tuple(plain_column or ()),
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
    checked_only: Annotated[
        bool, Option("--checked-only", help="Show nothing rather than hits that the threshold did not check.")
    ] = False,
    reading: Annotated[
        Reading | None, Option(help="How much of each passage the reranker reads. Default: excerpt, if it is local.")
    ] = None,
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
    from shortlist.wire.ranking import reading_message

    request = RetrieveRequest(
        collection=collection,
        query=query,
        top_k=top_k,
        candidates=candidates,
        reranker=reranker,
        min_rerank_score=min_rerank_score,
        checked_only=checked_only,
        reading=reading_message(reading),
        excerpt_offsets=True,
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
        rerankers=tuple(reranker or [default_reranker(language) if lists and language else ""]),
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
