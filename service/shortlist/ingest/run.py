"""One run of `shortlist ingest`, over all of its files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from io import TextIOWrapper
from typing import TypeVar

from shortlist.client import Client
from shortlist.ingest import backup
from shortlist.ingest.files import origin_of
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.passages import FileReader
from shortlist.ingest.prune import mention_gone_files, origins_to_prune, prune
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.sources import identify
from shortlist.ingest.stats import IngestStats
from shortlist.ingest.sync import FileSync, Run
from shortlist.ingest.trees import Tree
from shortlist.ingest.uploader import Uploader
from shortlist.v1 import index_pb2 as pb

T = TypeVar("T")


def ingest_trees(client: Client, trees: Sequence[Tree], options: IngestOptions, stats: IngestStats) -> None:
    remote = RemoteCollection(client, options.collection)
    run = Run(
        remote, Uploader(remote, stats, options.vector_space), History(remote, options.tenant), trees, options, stats
    )
    syncs = _send_files(run)
    read_whole = {origin for sync in syncs if not sync.had_problems for origin in sync.origins}
    for sync in syncs:
        sync.send_contested(read_whole)
    # Old passages go only once their replacements are stored, so an interrupted run loses nothing.
    run.uploader.finish()
    for sync in syncs:
        sync.remove_stale()
        if not sync.passages and not sync.had_problems:
            stats.skip(sync.path, "it has no text")
    stats.removed += prune(origins_to_prune(trees, run.history, options, stats), remote)
    if not options.prune:
        mention_gone_files(trees, run.history, stats)


def _send_files(run: Run) -> list[FileSync]:
    """Returns those that were read to their end."""
    options, stats, uploader = run.options, run.stats, run.uploader
    files = identify(run.trees, run.history, options, stats)
    stats.bytes_total = sum(file.path.stat().st_size for file in files)
    named = {origin_of(tree.root) for tree in run.trees}
    wanted = pb.CreateCollectionRequest(language=options.language, embedder=options.embedder, store=options.store)
    syncs, is_created, bytes_before = [], False, 0
    with closing(FileReader(options, stats)) as reader:
        for file in files:
            path, sync = file.path, FileSync(file, run)
            with stats.reporting(path), reader.open(path) as text:
                if not (text and backup.is_export(text)):
                    if not is_created:
                        run.remote.ensure(wanted)
                        is_created = True
                    sync.send(_tracked(reader.read(file, text), text, uploader, bytes_before))
                    syncs.append(sync)
                elif origin_of(path) in named:
                    lines = _tracked(text, text, uploader, bytes_before)
                    backup.restore(path, lines, run.remote, uploader, options, stats)
                else:
                    stats.skip(path, "it is an export, which is restored only when named")
                bytes_before += path.stat().st_size
    return syncs


def _tracked(items: Iterable[T], file: TextIOWrapper | None, uploader: Uploader, bytes_before: int) -> Iterator[T]:
    for item in items:
        uploader.bytes_read = bytes_before + (os.lseek(file.fileno(), 0, os.SEEK_CUR) if file else 0)
        yield item
