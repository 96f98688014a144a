"""Removes the passages of the files that a tree no longer has."""

from collections.abc import Mapping, Sequence

from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.remote import RemoteCollection
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.trees import Tree
from shortlist.values.errors import quoted


def origins_to_prune(
    trees: Sequence[Tree], history: History, options: IngestOptions, stats: IngestStats
) -> dict[str, set[str]]:
    """Each with the tenants in which it goes. All that is left of a replaced copy goes, even without --prune."""
    held = _in_own_tenants(trees, history, options, stats)
    replaced = tuple(tree.replaces for tree in trees if tree.replaces)
    doomed = [origin for origin in held if origin.startswith(replaced)]
    if options.prune and stats.problems:
        stats.say("nothing is pruned until the problems above are mended, or their files left out with --exclude")
        return {origin: held[origin] for origin in doomed}
    present = _present(trees)
    for tree in (tree for tree in trees if tree.is_folder and options.prune):
        gone = [origin for origin in held if origin not in present and tree.has_lost(origin)]
        if not gone and not tree.root.exists():
            stats.problem(tree.root, BadInputError("it does not exist, and nothing was ingested from it"))
        elif len(gone) > max(len(tree.files), 1) and not options.force:
            # A drive that is not mounted looks just like this.
            detail = f"{len(gone):,} of its files are gone and only {len(tree.files):,} remain"
            stats.problem(tree.root, BadInputError(f"{detail}, so nothing is pruned; if that is right, pass --force"))
        else:
            doomed += gone
    return {origin: held[origin] for origin in sorted(doomed)}


def _in_own_tenants(
    trees: Sequence[Tree], history: History, options: IngestOptions, stats: IngestStats
) -> dict[str, set[str]]:
    """The stored origins, in the tenants that this run speaks for. Another may have a folder of the same name."""
    if not (options.prune or any(tree.replaces for tree in trees)):
        return {}
    if options.tenant is not None:
        own = {options.tenant, *stats.stated_tenants}
    elif not any(tree.name for tree in trees) or (stats.stated_tenants and options.force):
        return history.origins
    elif stats.stated_tenants:
        own = {"", *stats.stated_tenants}
        if others := {
            tenant for it in history.origins if trees[0].has_lost(it) for tenant in history.origins[it]
        }.difference(own):
            stats.problem(trees[0].root, others_have_it(others))
    else:
        of_tree = [origin for origin in history.origins if origin.startswith(tuple(trees[0].prefixes))]
        telling = _present(trees).intersection(of_tree) or of_tree
        own = {tenant for origin in telling for tenant in history.origins[origin]} or {""}
        if len(own) > 1:
            stats.problem(trees[0].root, BadInputError("several tenants have a folder of this name; pass --tenant"))
            return {}
    return {origin: tenants & own for origin, tenants in history.origins.items() if tenants & own}


def others_have_it(tenants: set[str]) -> BadInputError:
    """Under a name from --as, that may be this folder's earlier content, or a folder of their own."""
    named = ", ".join(map(quoted, sorted(tenants)[:3]))
    return BadInputError(f"no row names the tenant {named}, so its passages of this name stay; --force removes them")


def mention_gone_files(trees: Sequence[Tree], history: History, stats: IngestStats) -> None:
    """Without --prune they stay, which is easily missed. In a large collection, only some of them are noticed."""
    absent = history.first_origins - _present(trees)
    for tree in (tree for tree in trees if tree.is_folder and not tree.replaces):
        if gone := min(filter(tree.has_lost, absent), default=None):
            stats.say(f"{tree.root}: gone or excluded files, such as {gone}, stay searchable until you pass --prune")


def _present(trees: Sequence[Tree]) -> set[str]:
    return {origin for tree in trees for path in tree.files for origin in tree.origins(path)}


def prune(origins: Mapping[str, set[str]], remote: RemoteCollection) -> int:
    return sum(
        remote.delete(tenant, [entry.id for entry in remote.manifest(tenant, origin)])
        for origin, tenants in origins.items()
        for tenant in tenants
    )
