"""The defaults on the half of each set's questions that they were not chosen on.

With BASELINE set to another checkout, that is asked the same questions in the same run.
"""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from shortlist.values.files import PASSAGE_TOKENS
from tests.benchmarks import sets
from tests.benchmarks.harness import percentile_ms, share_reranked, timed
from tests.benchmarks.manuals import assemble
from tests.support.tables import print_table

_TEXTBOOK = {"fusion": {"rrf": {"k": 60}}, "prior": 0, "reading": "READING_WHOLE"}
_CONTEXT_TOKENS = 2_500
_TIMED_QUESTIONS = 20


def quality(data, names=tuple(sets.PUBLIC), language=""):
    rows = []
    with ExitStack() as stack:
        for system, server in _systems(data, names, stack, language).items():
            for name in names:
                asked = _held_out(data, name)
                ways = {"keyword": {"channels": ["keyword"]}, "dense": {"channels": ["dense"]}, "fused": {}}
                ways = {label: fields | {"reranker": "noop"} for label, fields in ways.items()} | {"reranked": {}}
                row = {"set": name, "system": system, "questions": len(asked)}
                for label, fields in ways.items():
                    responses = _ask(server, name, asked, top_k=10, **fields)
                    row[label] = f"{fmean(q.ndcg(r.hits) for q, r in zip(asked, responses, strict=True)):.3f}"
                rows.append(row | {"tokens": fmean(response.usage.rerank_tokens for response in responses)})
    print_table(rows)


def quality_english(data):
    quality(data, ("scifact", "cranfield", "squad-dev"), "en")


def manuals(data):
    """MRR@10, and how often a context holds the answer. No setting was chosen on the second manual."""
    rows = []
    with ExitStack() as stack:
        for system, server in _systems(data, sets.MANUALS, stack).items():
            for name in sets.MANUALS:
                tuning, asked = ([q for q in half if q.ideal] for half in sets.halves(data, name))
                asked += tuning * (name != sets.MANUALS[0])
                ranked = _ask(server, name, asked, top_k=10)
                row = {"manual": name, "system": system, "questions": len(asked), "MRR@10": _mrr(asked, ranked)}
                textbook = _mrr(asked, _ask(server, name, asked, top_k=10, **_TEXTBOOK)) if system == "this" else "-"
                row |= {"textbook": textbook, "context holds it": held_in_context(server, name, asked)}
                plainer = [question for question in asked if question.kind != "paraphrase"]
                rows.append(row | {"paraphrases aside": held_in_context(server, name, plainer)})
    print_table(rows)


def passage_size(data):
    """On the half of the first manual's questions that settings may be chosen on."""
    name, rows = sets.MANUALS[0], []
    asked = [question for question in sets.halves(data, name)[0] if question.ideal]
    with sets.serving(data, [name]) as server, tempfile.TemporaryDirectory() as folder:
        for size in (PASSAGE_TOKENS, 2 * PASSAGE_TOKENS):
            sized = name if size == PASSAGE_TOKENS else f"{name}-{size}"
            if sized != name:
                server.cli(
                    "ingest", sized, assemble(data, name, Path(folder, name)), "--as", name, "--passage-tokens", size
                )
            row = {"tokens": size, "passages": server.call("GetCollection", name=sized).document_count}
            row |= {"MRR@10": _mrr(asked, _ask(server, sized, asked, top_k=10))}
            rows.append(row | {"context holds it": held_in_context(server, sized, asked)})
    print_table(rows)


def held_in_context(server, name, asked):
    responses = _ask(server, name, asked, context={"max_tokens": _CONTEXT_TOKENS})
    holds = []
    for question, response in zip(asked, responses, strict=True):
        ids = [id_ for citation in response.context.citations for id_ in citation.passage_ids or [citation.id]]
        holds.append(any(map(question.gain, server.call("GetDocuments", collection=name, ids=ids).documents)))
    return f"{fmean(holds):.0%}"


def retrieve_speed(data):
    """The systems take turns, a question at a time."""
    names, rows = ("cmrc2018", "scifact"), []
    with ExitStack() as stack:
        systems = _systems(data, names, stack)
        for name in names:
            runs = [
                [timed(server.retrieve, name, question.text, bypass_cache=True) for server in systems.values()]
                for question in _held_out(data, name)[: _TIMED_QUESTIONS + 1]
            ]
            for system, calls in zip(systems, zip(*runs[1:], strict=True), strict=True):
                seconds, responses = zip(*calls, strict=True)
                times = {"mean ms": fmean(seconds) * 1000, "p95 ms": percentile_ms(seconds, 95)}
                tokens = fmean(response.usage.rerank_tokens for response in responses)
                rows.append(
                    {"set": name, "system": system, **times, "reranked": share_reranked(responses), "tokens": tokens}
                )
    print_table(rows)


def _systems(data, names, stack, language=""):
    checkouts = {"this": None} | ({"baseline": baseline} if (baseline := os.environ.get("BASELINE")) else {})
    return {label: stack.enter_context(sets.serving(data, names, path, language)) for label, path in checkouts.items()}


def _held_out(data, name):
    return [question for question in sets.halves(data, name)[1] if question.ideal]


def _ask(server, name, asked, **fields):
    responses = [server.retrieve(name, question.text, **fields) for question in asked]
    assert not any(response.degradations for response in responses)
    return responses


def _mrr(asked, responses):
    return f"{fmean(q.reciprocal_rank(r.hits) for q, r in zip(asked, responses, strict=True)):.3f}"
