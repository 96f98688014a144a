"""`shortlist eval`."""

import dataclasses
import json
import shlex
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from shortlist.cli.connection import connect
from shortlist.cli.ingest import run_ingest
from shortlist.cli.messages import one_line
from shortlist.cli.options import Target
from shortlist.client import Client
from shortlist.config import load_config
from shortlist.evaluation import report, wording
from shortlist.evaluation.advice import Advice
from shortlist.evaluation.evaluate import Evaluation, Evaluator
from shortlist.evaluation.expected import resolve_expected
from shortlist.evaluation.plan import Plan
from shortlist.evaluation.probing import Prober
from shortlist.evaluation.questions import load_questions, read_lists, read_passages
from shortlist.mirror.options import IngestOptions
from shortlist.v1 import index_pb2
from shortlist.values.errors import InvalidArgumentError

_TABLE_WIDTH = 130
_MISSES_SHOWN = 5


def run_eval(target: Target, plan: Plan, min_ndcg: float | None, report_file: Path | None, as_json: bool) -> int:
    """Returns the exit status."""
    if not plan.path.exists():
        raise InvalidArgumentError(f"{plan.path} does not exist")
    if not plan.path.is_dir() and (plan.lists or not plan.collection):
        raise InvalidArgumentError(
            "--lists needs a BEIR folder" if plan.lists else "a file of questions needs --collection"
        )
    if report_file and not report_file.parent.is_dir():
        raise InvalidArgumentError(f"{report_file.parent} is not a folder", field="--report")
    evaluation = _evaluate(target, plan)
    command = partial(_update_command, target, plan.collection or "COLLECTION")
    if as_json:
        print(json.dumps(dataclasses.asdict(evaluation), ensure_ascii=False, indent=2))
    else:
        _show(evaluation, command)
    if report_file:
        report_file.write_text(report.render(evaluation, command), "utf-8")
    last = evaluation.rows[-1]
    if min_ndcg is not None and (last.degraded or (last.ndcg_at_10 or 0) < min_ndcg):
        found = f"nDCG@10 {last.ndcg_at_10 or 0:.3f} with {last.degraded} degraded calls"
        print(f"error: {last.system} has {found}; the floor is {min_ndcg}, with none", file=sys.stderr)
        return 1
    return 0


def _evaluate(target: Target, plan: Plan) -> Evaluation:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    questions = load_questions(plan.path, plan.max_queries, plan.seed, console.print)
    rerankers = load_config(target.config).rerankers
    prices = {name: settings.price_per_million_tokens for name, settings in rerankers.items()}
    with ExitStack() as stack:
        if not (plan.collection or target.server or target.data_dir):
            target = dataclasses.replace(target, data_dir=Path(stack.enter_context(tempfile.TemporaryDirectory())))
        client = stack.enter_context(connect(target, may_create=plan.path.is_dir()))
        if plan.path.is_dir() and not plan.lists:
            plan = _ingest_corpus(client, plan, stack)
        prober = Prober(client, plan)
        if not plan.lists:
            questions = resolve_expected(prober, questions, console.print)
        evaluator = Evaluator(
            prober,
            plan,
            questions,
            prices,
            lambda asked: track(asked, "Asking", console=console, transient=True, disable=not console.is_terminal),
            console.print,
        )
        if plan.lists:
            lists = read_lists(plan.lists, console.print)
            wanted = {id_ for question in questions for id_ in lists.get(question.id, ())}
            passages = read_passages(plan.path, wanted, console.print)
            if not wanted or wanted - passages.keys():
                raise InvalidArgumentError("its ids are not those of the folder's queries and corpus", field="--lists")
            return evaluator.of_lists(lists, passages)
        collection = client.index.GetCollection(index_pb2.GetCollectionRequest(name=plan.collection)).collection
        return evaluator.of_collection(collection)


def _ingest_corpus(client: Client, plan: Plan, stack: ExitStack) -> Plan:
    if not plan.collection:
        plan = dataclasses.replace(plan, collection=f"eval-{uuid.uuid4().hex[:8]}")
        request = index_pb2.CreateCollectionRequest(
            name=plan.collection, language=plan.language, embedder=plan.embedder, store=plan.store
        )
        client.index.CreateCollection(request)
        stack.callback(client.index.DeleteCollection, index_pb2.DeleteCollectionRequest(name=plan.collection))
    options = IngestOptions(plan.collection, plan.language, plan.embedder, plan.store, plan.tenant or None)
    with redirect_stdout(sys.stderr):
        if run_ingest(nullcontext(client), [plan.path / "corpus.jsonl"], options):
            raise InvalidArgumentError("the corpus was not ingested whole")
    return plan


def _update_command(target: Target, collection: str, advice: Advice) -> str:
    """For the very server or folder that was measured."""
    places = {"--server": target.server, "--data-dir": target.data_dir, "--config": target.config}
    options = [word for option, place in places.items() if place for word in (option, str(place))]
    options += ["--tls"] if target.tls else []
    return shlex.join(["shortlist", "collections", "update", collection, json.dumps(advice.ranking), *options])


def _show(evaluation: Evaluation, command: Callable[[Advice], str]) -> None:
    console = Console(markup=False, highlight=False)
    console.width = max(console.width, _TABLE_WIDTH)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, title=f"{evaluation.dataset}: {evaluation.questions} questions")
    for at, heading in enumerate(wording.headings(evaluation)):
        table.add_column(Text(heading), justify="right" if at else "left", no_wrap=True)
    for row in evaluation.rows:
        table.add_row(*map(Text, wording.cells(row)))
    console.print(table)
    if evaluation.missed:
        print(f"{len(evaluation.missed)} questions had no expected answer in the first ten of the last row, such as:")
        print(*(f"  {one_line(miss.question, _TABLE_WIDTH)}" for miss in evaluation.missed[:_MISSES_SHOWN]), sep="\n")
    for advice in evaluation.advice:
        print(f"Settings for {advice.reranker}", *wording.sentences(advice), "To apply them:", sep="\n  ")
        print("   ", command(advice))
