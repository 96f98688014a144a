"""What an ingest would store and prune, without changing anything."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from shortlist.client import Client
from shortlist.ingest import backup
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.passages import FileReader
from shortlist.ingest.prune import origins_to_prune
from shortlist.ingest.records import Passage
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.sources import identify, source_files
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.trees import Tree


def passages_of(trees: Sequence[Tree], options: IngestOptions, stats: IngestStats) -> Iterator[Passage]:
    with closing(FileReader(options, stats)) as reader:
        for file in (file for tree in trees for file in source_files(tree, options, {})):
            with stats.reporting(file.path), reader.open(file.path) as text:
                if text and backup.is_export(text):
                    stats.skip(file.path, "it is an export")
                    continue
                is_empty = True
                for passage in reader.read(file, text):
                    is_empty = False
                    if isinstance(passage, BadInputError):
                        stats.problem(file.path, passage)
                    else:
                        yield passage
                if is_empty:
                    stats.skip(file.path, "it has no text")


def would_prune(client: Client, trees: Sequence[Tree], options: IngestOptions, stats: IngestStats) -> list[str]:
    history = History(RemoteCollection(client, options.collection), options.tenant)
    identify(trees, history, options, stats)
    return list(origins_to_prune(trees, history, options, stats))
