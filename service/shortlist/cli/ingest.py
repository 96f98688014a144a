"""`shortlist ingest`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from shortlist.cli.connection import Client
from shortlist.cli.messages import one_line
from shortlist.ingest.files import find_files
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.run import ingest_files
from shortlist.ingest.tally import Tally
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

    def show_progress(tally: Tally) -> None:
        progress.update(
            bar, description=f"{tally.written:,} passages", completed=tally.bytes_done, total=tally.bytes_total
        )

    tally = Tally(say=lambda message: console.print(one_line(message, 1_000)), on_progress=show_progress)
    files = find_files(paths, tally)
    if not files and not options.prune:
        raise InvalidArgumentError("found no file that can be ingested")
    started = monotonic()
    with connection as client, progress:
        try:
            ingest_files(client.index, paths, files, options, tally)
        except KeyboardInterrupt:
            console.print(f"interrupted after {tally.written:,} passages; run it again to resume")
            raise
    print(
        f"{options.collection}: {tally.written:,} passages in {monotonic() - started:.1f} s "
        f"({tally.embedded:,} embedded, {tally.removed:,} removed)"
    )
    if tally.kept_restricted:
        console.print(f"{tally.kept_restricted:,} passages stay restricted as before; --public would lift that")
    if tally.made_public:
        console.print(f"{tally.made_public:,} passages that were restricted are now public, because of --public")
    if tally.problems:
        console.print(f"error: {tally.problems:,} passages or files were not ingested; see above")
    return 1 if tally.problems else 0
