"""One run of `shortlist ingest`, over all of its files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import TypeVar

from shortlist.ingest import backup
from shortlist.ingest.files import open_text
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.passages import FileReader
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.sync import FileSync, Run
from shortlist.ingest.tally import BadInputError, Tally
from shortlist.ingest.uploader import Uploader
from shortlist.v1 import index_pb2 as pb
from shortlist.v1.index_pb2_grpc import IndexServiceStub

T = TypeVar("T")


def ingest_files(
    index: IndexServiceStub, paths: Sequence[Path], files: Sequence[Path], options: IngestOptions, tally: Tally
) -> None:
    """`files` are those found under `paths`."""
    remote = RemoteCollection(index, options.collection)
    run = Run(remote, Uploader(remote, tally), History(remote, options.tenant, paths, files), options, tally)
    tally.bytes_total = sum(file.stat().st_size for file in files)
    syncs, is_created, bytes_before = [], False, 0
    for path in files:
        sync = FileSync(path, run)
        try:
            with open_text(path, options.encoding, tally) as file:
                if backup.is_export(file):
                    backup.restore(
                        path, _tracked(file, file, run.uploader, bytes_before), remote, run.uploader, options, tally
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
        _remove_stale(sync, run)
    if options.prune and tally.problems:
        tally.say("nothing is pruned until the problems above are mended")
    elif options.prune:
        tally.removed += sum(remote.delete(tenant, ids) for tenant, ids in run.history.of_files_now_gone().items())


def _tracked(items: Iterable[T], file: TextIOWrapper, uploader: Uploader, bytes_before: int) -> Iterator[T]:
    for item in items:
        uploader.bytes_read = bytes_before + os.lseek(file.fileno(), 0, os.SEEK_CUR)
        yield item


def _remove_stale(sync: FileSync, run: Run) -> None:
    for tenant, ids in sync.stale_ids():
        if ids and (sync.had_problems or sync.path in run.uploader.refused_paths):
            run.tally.say(f"{sync.path}: {len(ids):,} earlier passages are kept until its bad rows are mended")
        else:
            run.tally.removed += run.remote.delete(tenant, ids)
    if not sync.passages and not sync.had_problems:
        run.tally.skip(sync.path, "it has no text")
