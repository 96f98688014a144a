"""`shortlist ingest`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from shortlist.cli.messages import one_line
from shortlist.client import Client
from shortlist.ingest.files import find_files
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.run import ingest_files
from shortlist.ingest.stats import IngestStats
from shortlist.values.errors import InvalidArgumentError


def run_ingest(connection: AbstractContextManager[Client], paths: Sequence[Path], options: IngestOptions) -> int:
    """Connects only once there is something to ingest. Returns the exit status."""
    if "/" in options.collection:
        raise InvalidArgumentError(f"the collection's name comes first, and cannot be {options.collection!r}")
    if options.public and options.principals:
        raise InvalidArgumentError("--public and --principal contradict each other")
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Starting")

    def show_progress(stats: IngestStats) -> None:
        progress.update(
            bar, description=f"{stats.written:,} passages", completed=stats.bytes_done, total=stats.bytes_total
        )

    stats = IngestStats(say=lambda message: console.print(one_line(message, 1_000)), on_progress=show_progress)
    files = find_files(paths, stats)
    if not files and not options.prune:
        raise InvalidArgumentError("found no file that can be ingested")
    started = monotonic()
    with connection as client, progress:
        try:
            ingest_files(client, paths, files, options, stats)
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
    if stats.problems:
        console.print(f"error: {stats.problems:,} passages or files were not ingested; see above")
    return 1 if stats.problems else 0
