"""`shortlist ingest`."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from shortlist.cli.messages import one_line, plain_lines, where_it_is
from shortlist.client import Client
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.preview import passages_of, would_prune
from shortlist.ingest.records import Passage, as_written
from shortlist.ingest.run import ingest_trees
from shortlist.ingest.statements import AccessFields
from shortlist.ingest.stats import IngestStats
from shortlist.ingest.trees import Tree
from shortlist.ingest.walk import find_trees
from shortlist.text.tokens import estimate_tokens
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.filters import Metadata, Scalar

_TREE_NAME = re.compile(r"\w[\w. -]*(/\w[\w. -]*)*")
_LONGEST_MESSAGE = 1_000


def run_ingest(connection: AbstractContextManager[Client], paths: Sequence[Path], options: IngestOptions) -> int:
    """Connects only once there is something to ingest. Returns the exit status."""
    console = _console()
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Starting")

    def show_progress(stats: IngestStats) -> None:
        progress.update(
            bar, description=f"{stats.written:,} passages", completed=stats.bytes_done, total=stats.bytes_total
        )

    stats = IngestStats(
        say=lambda message: console.print(one_line(message, _LONGEST_MESSAGE)), on_progress=show_progress
    )
    trees = _find(paths, options, stats)
    started = monotonic()
    with connection as client, progress:
        try:
            ingest_trees(client, trees, options, stats)
        except KeyboardInterrupt:
            console.print(f"interrupted after {stats.written:,} passages; run it again to resume")
            raise
    print(
        f"{options.collection}: {stats.written:,} passages in {monotonic() - started:.1f} s "
        f"({stats.embedded:,} embedded, {stats.removed:,} removed)"
    )
    if stats.kept_restricted:
        console.print(f"{stats.kept_restricted:,} passages stay restricted as before; --public would lift that")
    if stats.made_public:
        console.print(f"{stats.made_public:,} passages that were restricted are now public, because of --public")
    return _exit_status(stats)


def run_dry(connection: AbstractContextManager[Client], paths: Sequence[Path], options: IngestOptions) -> int:
    """Connects only to see what would be pruned or replaced."""
    console = _console()
    stats = IngestStats(say=lambda message: console.print(one_line(message, _LONGEST_MESSAGE)))
    trees, count = _find(paths, options, stats), 0
    for passage in passages_of(trees, options, stats):
        print(_described(passage), end="\n\n")
        count += 1
    if options.prune or options.replace:
        with connection as client:
            for origin in would_prune(client, trees, options, stats):
                print(f"would prune {one_line(origin, _LONGEST_MESSAGE)}")
    stats.say(f"{count:,} passages; nothing was stored")
    return _exit_status(stats)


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


def _find(paths: Sequence[Path], options: IngestOptions, stats: IngestStats) -> list[Tree]:
    _check(paths, options)
    trees = find_trees(paths, options, stats)
    if stats.skipped:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in stats.skipped.most_common())
        stats.say(f"skipped: {kinds}")
    if not any(tree.files for tree in trees) and not options.prune:
        raise InvalidArgumentError("found no file that can be ingested")
    return trees


def _check(paths: Sequence[Path], options: IngestOptions) -> None:
    if "/" in options.collection:
        raise InvalidArgumentError(f"the collection's name comes first, and cannot be {options.collection!r}")
    if options.public and options.principals:
        raise InvalidArgumentError("--public and --principal contradict each other")
    if options.tree_name is not None and not _TREE_NAME.fullmatch(options.tree_name):
        raise InvalidArgumentError("must be a name such as handbook or handbook/hr", field="--as")
    if options.tree_name and len(paths) > 1:
        raise InvalidArgumentError("names one folder, so give only one path", field="--as")
    if options.base_url and "://" not in options.base_url:
        raise InvalidArgumentError("must be an address such as https://example.com/docs", field="--base-url")


def _described(passage: Passage) -> str:
    document, statement = passage.document, passage.statement
    facts = [where_it_is(document.source, document.location), f"{estimate_tokens(document.text)} tokens"]
    facts += [f"tenant {statement.tenant}"] if statement.tenant else []
    facts += [f"for {', '.join(statement.principals)}"] if statement.principals else []
    labels = filter(None, (document.title, document.section, ", ".join(document.aliases)))
    lines = [f"── {' · '.join(facts)}", f"── {' · '.join(labels)}"]
    return "\n".join([*(one_line(line, _LONGEST_MESSAGE) for line in lines), plain_lines(document.text)])


def _exit_status(stats: IngestStats) -> int:
    if stats.problems:
        stats.say(f"error: not everything was ingested; problems reported above: {stats.problems:,}")
    return 1 if stats.problems else 0
