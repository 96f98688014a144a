"""`shortlist collections reindex`."""

import sys
import time

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shortlist.cli.connection import connect
from shortlist.cli.options import Target
from shortlist.client import Client
from shortlist.v1 import index_pb2 as pb
from shortlist.values.collections import ENGLISH_MODELS, GRANITE_MULTILINGUAL
from shortlist.values.errors import InvalidArgumentError, ReindexError

_POLL_S = 0.25
_LINE_EVERY_S = 10


def run_reindex(target: Target, request: pb.ReindexCollectionRequest, *, wait: bool) -> None:
    with connect(target) as client:
        if client.has_own_server and not wait:
            raise InvalidArgumentError("needs a running server to do the work", field="--no-wait")
        before = client.index.ReindexCollection(request).collection
        if not wait:
            print(f"Started to reindex {request.name}. Run this again without --no-wait to follow it.")
            return
        try:
            after = _follow(client, before)
        except KeyboardInterrupt:
            state = "is paused" if client.has_own_server else "goes on in the server"
            print(f"The reindex {state}. Run this again to carry on, or with --cancel to drop it.", file=sys.stderr)
            raise
    if after.index_id == before.index_id:
        raise ReindexError("the reindex was cancelled")
    print(f"Reindexed {after.name}: it has the embedder {after.embedder}, in the store {after.store}.")
    if (reranker := after.reranker) != before.reranker:
        print(f"Its default reranker is now {reranker}, so no threshold or prior for {before.reranker} applies.")
    elif after.embedder != before.embedder and (after.embedder, reranker) == (GRANITE_MULTILINGUAL, ENGLISH_MODELS):
        print("Its language still picks the English reranker. For other languages, reindex with --language ''.")
    if after.requires_vector_space and after.vector_space != before.vector_space:
        print(f"Callers who send their own vectors must now name the vector_space {after.vector_space or 'none'!r}.")
    if after.vector_space != before.vector_space and after.ranking.HasField("fusion"):
        print("Its own fusion setting was chosen for the old embedder. Run `shortlist eval` again, or set it to null.")


def cancel_reindex(target: Target, name: str) -> None:
    with connect(target) as client:
        client.index.CancelReindex(pb.CancelReindexRequest(name=name))
    print(f"Cancelled the reindex of {name}.")


def _follow(client: Client, collection: pb.Collection) -> pb.Collection:
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    error, line_at = "", time.monotonic() + _LINE_EVERY_S
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Reindexing", total=None)
        while collection.HasField("reindex"):
            reindex = collection.reindex
            if reindex.total:
                progress.update(task, completed=min(reindex.copied, reindex.total), total=reindex.total)
            if reindex.total and not console.is_terminal and time.monotonic() > line_at:
                console.print(f"{reindex.copied:,} of {reindex.total:,} documents")
                line_at = time.monotonic() + _LINE_EVERY_S
            if reindex.error and reindex.error != error:
                console.print(f"held up, and trying again: {reindex.error}", soft_wrap=True)
            error = reindex.error
            time.sleep(_POLL_S)
            collection = client.index.GetCollection(pb.GetCollectionRequest(name=collection.name)).collection
    return collection
