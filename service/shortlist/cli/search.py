"""`shortlist search`."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import grpc
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shortlist.cli.connection import connect
from shortlist.cli.messages import one_line, plain_lines, to_json, where_it_is
from shortlist.cli.options import Target
from shortlist.client import Client
from shortlist.v1 import ranking_pb2, report_pb2
from shortlist.v1 import retrieval_pb2 as pb
from shortlist.v1.filter_pb2 import Filter
from shortlist.v1.index_pb2 import ListDocumentsRequest
from shortlist.values import limits
from shortlist.values.collections import CHANNELS
from shortlist.values.documents import CELL_SEPARATOR, HEADING_SEPARATOR, Document

_SNIPPET = 240
_SNIPPET_LINES = 4
_ANY_WIDTH = 1_000
_OUTCOMES = {
    pb.OUTCOME_RETURNED: "returned",
    pb.OUTCOME_NOT_FOUND: "does not exist, or you may not read it",
    pb.OUTCOME_FILTERED_OUT: "excluded by the filter",
    pb.OUTCOME_NOT_RECALLED: "recalled by no channel",
    pb.OUTCOME_BELOW_CANDIDATES: "fused too low to be reranked",
    pb.OUTCOME_BELOW_THRESHOLD: "below the threshold",
    pb.OUTCOME_SOURCE_CAP: "its source has enough hits",
    pb.OUTCOME_TOO_SIMILAR: "too like a better hit",
    pb.OUTCOME_BELOW_TOP_K: "below top k",
}


def run_search(target: Target, request: pb.RetrieveRequest, deadline_ms: int | None, as_json: bool) -> None:
    wants_explanation = request.explain or bool(request.explain_ids)
    explains_all = request.explain
    several = bool(request.collections)
    # The table's fused positions come from the explanation.
    request.explain = request.explain or not as_json
    with connect(target) as client:
        request.explain_ids[:] = [id_ for name in request.explain_ids for id_ in _ids_of(name, request, client)][
            : limits.EXPLAIN_IDS
        ]
        only = [] if explains_all else list(request.explain_ids)
        response = client.retrieval.Retrieve(request, timeout=deadline_ms / 1000 if deadline_ms else None)
    if as_json:
        print(to_json(response, indent=2))
    elif response.HasField("context"):
        print(plain_lines(response.context.text))
        for citation in response.context.citations:
            place = _label(citation.collection, several) + where_it_is(
                citation.source or citation.id, citation.location
            )
            print(f"[{citation.number}] {one_line(place, _SNIPPET)}", file=sys.stderr)
        _show_report(Console(stderr=True), response)
    else:
        show_hits(Console(), response, several)
        if wants_explanation:
            explanations = [explanation for explanation in response.explanations if not only or explanation.id in only]
            # However narrow the terminal, since a cut id cannot be pasted and a cut score cannot be read.
            Console(width=_ANY_WIDTH).print(_explanation_table(explanations, several))


def show_hits(console: Console, response: pb.RetrieveResponse, several: bool = False) -> None:
    fused = {(explanation.collection, explanation.id): explanation.fusion_rank for explanation in response.explanations}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("#", *CHANNELS, "fused", "rerank"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("passage", overflow="fold")
    for place, hit in enumerate(response.hits, 1):
        ranks = {recall.channel: str(recall.rank) for recall in hit.recall if not recall.variant}
        place_in_it = where_it_is(hit.source, hit.location) if hit.position else hit.id
        heading = one_line(
            Document("", "", hit.title, section=hit.section).heading.replace("\n", HEADING_SEPARATOR), _SNIPPET // 2
        )
        passage = Text.assemble(
            (f"{heading}  " if heading else "", "bold"),
            (one_line(_label(hit.collection, several) + place_in_it, _SNIPPET), "dim"),
            "\n",
            _snippet(hit),
        )
        score = f"{hit.rerank_score:.3f}" if hit.HasField("rerank_score") else "-"
        table.add_row(
            str(place),
            *(ranks.get(channel, "-") for channel in CHANNELS),
            str(fused.get((hit.collection, hit.id), "-")),
            score,
            passage,
        )
    console.print(table if response.hits else "No hits.")
    _show_report(console, response)


def _snippet(hit: pb.Hit) -> str:
    """The rows of a table stay apart, or they would read as one sentence."""
    text = " … ".join(hit.text[span.start : span.end] for span in hit.excerpt) or hit.text
    rows = [row for row in text.splitlines() if row.strip()]
    if sum(CELL_SEPARATOR in row for row in rows) <= 1:
        return one_line(text, _SNIPPET)
    return "\n".join(one_line(row, _SNIPPET // 2) for row in rows[:_SNIPPET_LINES])


def _show_report(console: Console, response: pb.RetrieveResponse) -> None:
    if response.expanded_query:
        console.print(Text(f"with synonyms: {one_line(response.expanded_query, _SNIPPET)}", "dim"))
    report = response.rerank_report
    summary = f"{response.reranker} reranked {report.scored} of {report.candidates} candidates"
    if report.reading == ranking_pb2.READING_EXCERPT and report.clipped_ids:
        summary += f", {len(report.clipped_ids)} by excerpt"
    if report.skip_reason:
        summary = f"not reranked ({_words(report_pb2.SkipReason.Name(report.skip_reason), 'SKIP_REASON_')})"
    if response.evidence != report_pb2.EVIDENCE_UNCHECKED:
        summary += f"; evidence {_words(report_pb2.Evidence.Name(response.evidence), 'EVIDENCE_')}"
    console.print(Text(f"{summary}; {response.timings.total.ToMicroseconds() / 1000:.0f} ms", "dim"))
    scores = [hit.rerank_score for hit in response.hits if hit.HasField("rerank_score")]
    if report.prior and scores != sorted(scores, reverse=True):
        console.print(Text("a hit that recall put well ahead can stand above one with a higher rerank score", "dim"))
    for degradation in response.degradations:
        reason = _words(report_pb2.DegradationReason.Name(degradation.reason), "DEGRADATION_REASON_")
        console.print(
            Text(f"degraded: {degradation.stage} {degradation.dependency}: {reason}: {degradation.detail}", "yellow")
        )


def _explanation_table(explanations: Sequence[pb.Explanation], several: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, caption="Each cell is a rank and its score.")
    table.add_column("id", no_wrap=True)
    is_boosted = any(explanation.boost for explanation in explanations)
    for heading in (*CHANNELS, "fused", "rerank", *["boost"] * is_boosted):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("outcome")
    for explanation in explanations:
        places = {place.channel: _place(place.rank, place.score) for place in explanation.recall if not place.variant}
        table.add_row(
            Text(_label(explanation.collection, several) + one_line(explanation.id, limits.ID)),
            *(places.get(channel, "-") for channel in CHANNELS),
            _place(explanation.fusion_rank, explanation.fusion_score),
            _place(explanation.rerank_rank, explanation.rerank_score),
            *[f"{explanation.boost:+.2f}"] * is_boosted,
            _OUTCOMES[explanation.outcome],
            style="green" if explanation.outcome == pb.OUTCOME_RETURNED else None,
        )
    return table


def _label(collection: str, is_named: bool) -> str:
    return f"{collection}: " if is_named else ""


def _place(rank: int, score: float) -> str:
    return f"{rank} ({score:.2f})" if rank else "-"


def _words(enum_name: str, prefix: str) -> str:
    return enum_name.removeprefix(prefix).lower().replace("_", " ")


def _ids_of(name: str, request: pb.RetrieveRequest, client: Client) -> list[str]:
    """Those of the readable passages that have this source. With none, it is an id."""
    ids = []
    for collection in request.collections or [request.collection]:
        listing = ListDocumentsRequest(
            collection=collection,
            tenant=request.tenant,
            principals=request.principals,
            filter=Filter(source=name),
            page_size=limits.EXPLAIN_IDS,
        )
        # An attached collection cannot be listed. Any other error will meet the search too.
        with suppress(grpc.RpcError):
            ids += [document.id for document in client.index.ListDocuments(listing).documents]
    return ids or [name]
