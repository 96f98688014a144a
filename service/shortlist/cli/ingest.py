"""`shortlist ingest`."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from shortlist.cli.messages import one_line, plain_lines, where_it_is
from shortlist.client import Client
from shortlist.indexing.files.naming import Namer
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.plan import MOVED, OUTCOMES, UNCHANGED, UNREADABLE, Plan, Put
from shortlist.mirror.report import Report
from shortlist.mirror.run import ingest, plans
from shortlist.reading.rows.records import as_written
from shortlist.reading.sandbox import Sandbox
from shortlist.reading.statements import AccessFields
from shortlist.text.tokens import estimate_tokens
from shortlist.v1.file_pb2 import PutFileRequest, ReadOptions, UpdateFileRequest
from shortlist.values.documents import Document
from shortlist.values.errors import BadInputError, InvalidArgumentError, quoted
from shortlist.values.files import FileRecord, Statement
from shortlist.values.filters import Metadata, Scalar
from shortlist.values.spool import read_spool
from shortlist.wire.documents import document_message
from shortlist.wire.files import read_options

_FOLDER_NAME = re.compile(r"\w[\w. -]*(/\w[\w. -]*)*")
_LONGEST_MESSAGE = 1_000


def run_ingest(connection: AbstractContextManager[Client], paths: Sequence[Path], options: IngestOptions) -> int:
    """Returns the exit status."""
    _check(paths, options)
    console = _console()
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Comparing", total=1)
    report = Report(say=lambda message: console.print(one_line(message, _LONGEST_MESSAGE)))
    if console.is_terminal:
        report.on_progress = lambda description, share: progress.update(bar, description=description, completed=share)
    started = monotonic()
    with connection as client, progress:
        try:
            ingest(client, paths, options, report)
        except KeyboardInterrupt:
            console.print("interrupted; run it again to resume")
            raise
    print(
        f"{options.collection}: {report.passages:,} passages in {monotonic() - started:.1f} s "
        f"({report.embedded:,} embedded, {report.removed:,} removed)"
    )
    return _finish(report)


def run_dry(connection: AbstractContextManager[Client | None], paths: Sequence[Path], options: IngestOptions) -> int:
    """Prints the passages of each file that would be sent, and then the plan."""
    _check(paths, options)
    console = _console()
    report = Report(say=lambda message: console.print(one_line(message, _LONGEST_MESSAGE)))
    with connection as client:
        planned = [plan for _, plan in plans(client, paths, options, report)]
    with closing(Sandbox()) as sandbox, tempfile.TemporaryDirectory() as scratch:
        for put in (put for plan in planned for put in plan.puts):
            _preview(put, sandbox, Path(scratch, "spool"), report)
    for plan in planned:
        _print_plan(plan, report)
    report.say("nothing was stored")
    return _finish(report)


def parse_metadata(pairs: Iterable[str], plain_columns: Iterable[str]) -> Metadata:
    """A key that is given more than once has a list."""
    access, values = AccessFields({}, plain_columns), dict[str, list[Scalar]]()
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not (key and equals):
            raise InvalidArgumentError(f"{quoted(pair)} is not of the form KEY=VALUE", field="--metadata")
        if access.is_access(key):
            raise InvalidArgumentError(
                f"{quoted(key)} restricts nothing; use --tenant or --principal", field="--metadata"
            )
        values.setdefault(key, []).append(as_written(value))
    return {key: given if len(given) > 1 else given[0] for key, given in values.items()}


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _check(paths: Sequence[Path], options: IngestOptions) -> None:
    if "/" in options.collection:
        raise InvalidArgumentError(f"the collection's name comes first, and cannot be {options.collection!r}")
    if options.public and options.principals:
        raise InvalidArgumentError("--public and --principal contradict each other")
    if not all(map(str.strip, options.principals)):
        raise InvalidArgumentError("must not be empty", field="--principal")
    if options.name is not None and not _FOLDER_NAME.fullmatch(options.name):
        raise InvalidArgumentError("must be a name such as handbook or handbook/hr", field="--as")
    if (options.name or options.access) and len(paths) > 1:
        raise InvalidArgumentError(
            "is for one folder, so give only one path", field="--as" if options.name else "--access"
        )
    if options.access and options.access.resolve().is_relative_to(paths[0].resolve()):
        raise InvalidArgumentError("must be outside the folder, where not everyone can write it", field="--access")
    if options.base_url and "://" not in options.base_url:
        raise InvalidArgumentError("must be an address such as https://example.com/docs", field="--base-url")
    read_options(ReadOptions(encoding=options.reading.get("encoding", "")))
    for path in paths:
        if not path.exists() and not options.prune:
            raise InvalidArgumentError(f"{path} does not exist")


def _preview(put: Put, sandbox: Sandbox, spool: Path, report: Report) -> None:
    disk, namer = Path(put.file.disk).absolute(), Namer(FileRecord(put.request.path, "", url=put.request.url))
    try:
        found = sandbox.read(disk, read_options(put.request.options), spool)
    except BadInputError as error:
        report.outcomes[put.request.path] = UNREADABLE
        report.problem(put.file.disk, str(error), error.line)
        return
    for note in found.notes:
        report.say(f"{put.file.disk}: {note}")
    for problem in found.problems:
        report.problem(put.file.disk, problem.message, problem.line)
    for passage in (passage for batch in read_spool(spool) for passage in batch):
        print(_described(namer.name(passage, ""), passage.statement), end="\n\n")


def _described(document: Document, statement: Statement) -> str:
    facts = [
        where_it_is(document.source, document_message(document).location),
        f"{estimate_tokens(document.text)} tokens",
    ]
    facts += [f"tenant {statement.tenant}"] if statement.tenant else []
    facts += [f"for {', '.join(statement.principals)}"] if statement.principals else []
    labels = filter(None, (document.title, document.section, ", ".join(document.aliases)))
    lines = [f"── {' · '.join(facts)}", f"── {' · '.join(labels)}"]
    return "\n".join([*(one_line(line, _LONGEST_MESSAGE) for line in lines), plain_lines(document.text)])


def _print_plan(plan: Plan, report: Report) -> None:
    calls: list[tuple[str, UpdateFileRequest | PutFileRequest]] = [
        *((it.move_to or it.path, it) for it in plan.updates),
        *((it.request.path, it.request) for it in plan.puts),
    ]
    readers = {path: _readers_of(call) for path, call in calls if call.principals or call.public}
    origins = {update.move_to: update.path for update in plan.updates}
    for path in sorted(plan.outcomes):
        if (outcome := report.outcomes[path]) != UNCHANGED:
            details = [
                f" from {origins[path]}" if outcome == MOVED else "",
                f" ({readers[path]})" if path in readers else "",
            ]
            print(one_line(f"would be {outcome}: {path}{''.join(details)}", _LONGEST_MESSAGE))


def _readers_of(call: UpdateFileRequest | PutFileRequest) -> str:
    if call.principals:
        return f"for {', '.join(call.principals)}{' at most' if call.terms.only_narrows else ''}"
    if call.terms.only_narrows:
        return "it gains no reader"
    lifts = call.terms.lifts_restrictions or not call.terms.readers_are_default
    return "for everyone" if lifts else "public, unless restricted before"


def _finish(report: Report) -> int:
    if counts := Counter(report.outcomes.values()):
        print("files: " + ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]))
    if report.problems:
        report.say(f"error: not everything was ingested; problems reported above: {report.problems:,}")
    return 1 if report.problems else 0
