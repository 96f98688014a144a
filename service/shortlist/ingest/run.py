"""One run of `shortlist ingest`, over all of its files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import TypeVar

from shortlist.client import Client
from shortlist.ingest import backup
from shortlist.ingest.files import open_text, origin_of
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.passages import FileReader
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.sync import FileSync, Run
from shortlist.ingest.uploader import Uploader
from shortlist.v1 import index_pb2 as pb

T = TypeVar("T")


def ingest_files(
    client: Client, paths: Sequence[Path], files: Sequence[Path], options: IngestOptions, stats: IngestStats
) -> None:
    """`files` are those found under `paths`."""
    remote = RemoteCollection(client, options.collection)
    run = Run(remote, Uploader(remote, stats), History(remote, options.tenant, files), options, stats)
    stats.bytes_total = sum(file.stat().st_size for file in files)
    named = set(map(origin_of, paths))
    syncs, is_created, bytes_before = [], False, 0
    for path in files:
        sync = FileSync(path, run)
        try:
            with open_text(path, options.encoding, stats) as file:
                if backup.is_export(file) and origin_of(path) not in named:
                    stats.skip(path, "it is an export, which is restored only when named")
                elif backup.is_export(file):
                    backup.restore(
                        path, _tracked(file, file, run.uploader, bytes_before), remote, run.uploader, options, stats
                    )
                else:
                    if not is_created:
                        remote.ensure(
                            pb.CreateCollectionRequest(
                                language=options.language, embedder=options.embedder, store=options.store
                            )
                        )
                        is_created = True
                    sync.send(_tracked(FileReader(path, options).read(file), file, run.uploader, bytes_before))
                    syncs.append(sync)
            bytes_before += path.stat().st_size
        except BadInputError as error:
            sync.report(error)
        except OSError as error:
            sync.report(BadInputError(str(error.strerror)))
    read_whole = {sync.origin for sync in syncs if not sync.had_problems}
    for sync in syncs:
        sync.send_contested(read_whole)
    # Old passages go only once their replacements are stored, so an interrupted run loses nothing.
    run.uploader.finish()
    for sync in syncs:
        sync.remove_stale()
        if not sync.passages and not sync.had_problems:
            stats.skip(sync.path, "it has no text")
    if options.prune and stats.problems:
        stats.say("nothing is pruned until the problems above are mended")
    elif options.prune:
        gone = run.history.of_files_now_gone(paths)
        stats.removed += sum(remote.delete(tenant, ids) for tenant, ids in gone.items())


def _tracked(items: Iterable[T], file: TextIOWrapper, uploader: Uploader, bytes_before: int) -> Iterator[T]:
    for item in items:
        uploader.bytes_read = bytes_before + os.lseek(file.fileno(), 0, os.SEEK_CUR)
        yield item
