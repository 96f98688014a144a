"""The commands and their options. Each imports its work only when run, which keeps `--help` quick."""

import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shortlist.cli.files import files
from shortlist.cli.ingest_command import ingest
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
    SourceFilter,
    StoreName,
    Target,
    Tenant,
    command_group,
    with_target,
)
from shortlist.values.collections import Reading, default_reranker

app = command_group("Shortlist turns a question into the few passages an LLM should read.")
app.add_typer(collections, name="collections")
app.add_typer(documents, name="documents")
app.add_typer(files, name="files")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"shortlist {version('shortlist')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def demo() -> None:
    """Index a small sample, and show a query before reranking, after it, and with the reranker down."""
    from shortlist.cli.demo import run_demo

    run_demo()


@app.command()
def serve(
    config: ConfigFile = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="[default: 127.0.0.1:50051]")] = None,
    http_listen: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve HTTP here too.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Run the server until SIGINT or SIGTERM. SIGHUP reloads keys, certificates, providers and the chain."""
    # Until there is something to reload.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from shortlist.cli.serve import run_server
    from shortlist.config import load_config

    run_server(lambda: load_config(config, data_dir, listen=listen, http_listen=http_listen))


app.command()(ingest)


@app.command()
@with_target
def search(
    target: Target,
    collections: Annotated[str, Argument(metavar="COLLECTION[,COLLECTION...]", show_default=False)],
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
    source: SourceFilter = None,
    boosts: Annotated[str | None, Option(metavar="JSON", help="Boosts for this query; '{}' for none.")] = None,
    deadline_ms: Annotated[int | None, Option(min=1, help="Answer within this time, degrading if need be.")] = None,
    explain: Annotated[bool, Option("--explain", help="Show every candidate and what dropped it.")] = False,
    why_not: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Explain this document, or this source's passages, too. Repeatable."),
    ] = None,
    neighbors: Annotated[
        int | None, Option(min=0, max=10, help="Passages on each side of a hit, for --context and --json.")
    ] = None,
    context: Annotated[
        int | None, Option(metavar="TOKENS", min=16, max=1_000_000, help="Print passages for a prompt.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask a question, and see where each stage placed the hits."""
    from shortlist.cli.messages import parse_boosts, parse_filter
    from shortlist.cli.search import run_search
    from shortlist.v1.retrieval_pb2 import ContextOptions, RetrieveRequest
    from shortlist.wire.ranking import reading_message

    request = RetrieveRequest(
        collections=collections.split(",") if "," in collections else None,
        collection="" if "," in collections else collections,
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
        filter=parse_filter(where, source),
        neighbors=neighbors,
        boosts=None if boosts is None else parse_boosts(boosts),
        explain=explain,
        explain_ids=why_not,
        context=ContextOptions(max_tokens=context) if context else None,
    )
    run_search(target, request, deadline_ms, as_json)


@app.command("eval")
@with_target
def evaluate(
    target: Target,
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
    raise typer.Exit(run_eval(target, plan, min_ndcg, report, as_json))


@app.command()
@with_target
def mcp(
    target: Target,
    collection: CollectionName,
    tenant: Tenant = "",
    principal: Principals = None,
    top_k: Annotated[int, Option("--top-k", "-k", min=1, max=100, help="How many hits a search gives.")] = 5,
    description: Annotated[
        str, Option(metavar="TEXT", help="Tells the model what the collection holds.", show_default=False)
    ] = "",
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve streamable HTTP at /mcp. Default: stdio.")
    ] = None,
) -> None:
    """Offer a collection to a model, as the read-only MCP tools `search` and `fetch`."""
    from shortlist.cli.mcp import run_mcp
    from shortlist.mcp.library import View

    view = View(collection, tenant, tuple(principal or ()), top_k)
    run_mcp(target, view, description, listen)


@app.command()
def check(config: ConfigFile = None) -> None:
    """Probe each configured dependency in English and Chinese, and say what is wrong."""
    from shortlist.cli.check import run_check
    from shortlist.config import load_config

    raise typer.Exit(run_check(load_config(config)))


@app.command()
@with_target
def health(
    target: Target, ready: Annotated[bool, Option("--ready", help="Also require that its models have loaded.")] = False
) -> None:
    """Exit with 0 if the server is running and serving."""
    from shortlist.cli.manage import check_health

    check_health(target, ready=ready)


@app.command()
@with_target
def export(
    target: Target,
    collection: CollectionName,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: standard output.")] = None,
) -> None:
    """Write a collection, with every tenant, permission and vector, as JSON Lines that `ingest` restores."""
    from shortlist.cli.manage import export_collection

    export_collection(target, collection, file)
