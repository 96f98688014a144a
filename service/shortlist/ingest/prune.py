"""Removes the passages of the files that a tree no longer has."""

from collections.abc import Sequence

from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.trees import Tree


def origins_to_prune(trees: Sequence[Tree], history: History, options: IngestOptions, stats: IngestStats) -> list[str]:
    """All that is left of a copy that a tree has replaced goes, even without --prune."""
    replaced = tuple(tree.replaces for tree in trees if tree.replaces)
    doomed = [origin for origin in history.origins if origin.startswith(replaced)] if replaced else []
    if options.prune and stats.problems:
        stats.say("nothing is pruned until the problems above are mended, or their files left out with --exclude")
        return doomed
    present = _present(trees)
    for tree in (tree for tree in trees if tree.is_folder and options.prune):
        gone = [origin for origin in history.origins if origin not in present and tree.has_lost(origin)]
        if not gone and not tree.root.exists():
            stats.problem(tree.root, BadInputError("it does not exist, and nothing was ingested from it"))
        elif len(gone) > max(len(tree.files), 1) and not options.force:
            # A drive that is not mounted looks just like this.
            detail = f"{len(gone):,} of its files are gone and only {len(tree.files):,} remain"
            stats.problem(tree.root, BadInputError(f"{detail}, so nothing is pruned; if that is right, pass --force"))
        else:
            doomed += gone
    return sorted(set(doomed))


def mention_gone_files(trees: Sequence[Tree], history: History, stats: IngestStats) -> None:
    """Without --prune they stay, which is easily missed. In a large collection, only some of them are noticed."""
    absent = history.first_origins - _present(trees)
    for tree in (tree for tree in trees if tree.is_folder and not tree.replaces):
        if gone := min(filter(tree.has_lost, absent), default=None):
            stats.say(f"{tree.root}: gone or excluded files, such as {gone}, stay searchable until you pass --prune")


def _present(trees: Sequence[Tree]) -> set[str]:
    return {origin for tree in trees for path in tree.files for origin in tree.origins(path)}


def prune(origins: Sequence[str], remote: RemoteCollection, history: History) -> int:
    return sum(
        remote.delete(tenant, [entry.id for entry in remote.manifest(tenant, origin)])
        for origin in origins
        for tenant in history.origins[origin]
    )
