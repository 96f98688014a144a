"""Notices that a tree is another copy of one that the collection already has."""

import filecmp
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from shortlist.ingest.files import origin_of
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.stats import IngestStats
from shortlist.ingest.trees import Tree
from shortlist.values.collections import AccessHistory
from shortlist.values.errors import InvalidArgumentError

_COMPARED_FILES = 20
_COMPARED_BYTES = 65_536
# The share of words in common. Versions of one page have far more, and translations of it less.
_ALIKE = 0.3
_WORD = re.compile(r"[a-z0-9]+|[^\W_]")


def settle_copy(
    tree: Tree, trees: Sequence[Tree], history: History, options: IngestOptions, stats: IngestStats
) -> None:
    """Replacing deletes the other tree and takes over its readers, so a likeness alone is never enough for that."""
    own = tuple(prefix for other in trees for prefix in other.prefixes)
    if not (prefix := _with_the_same_files(tree, [origin for origin in history.origins if not origin.startswith(own)])):
        return
    twin = prefix.rstrip("/")
    pairs = _pairs_on_disk(tree, Path(twin))
    is_beyond_doubt = history.of_collection == AccessHistory() and _are_mostly_identical(pairs, len(tree.files))
    if tree.name and (options.replace or is_beyond_doubt):
        stats.say(f"{tree.root} takes the place of {twin}, which is another copy of it")
        tree.replaces = prefix
    elif any(origin.startswith(tuple(tree.prefixes)) for origin in history.origins):
        stats.say(f"{tree.root} has the same file names as {twin}; both were here already, and are kept")
    elif pairs and not _are_alike(pairs):
        stats.say(f"{tree.root} has the same file names as {twin}, but other contents, so both are kept")
    else:
        is_named = not Path(twin).is_absolute()
        flags = f"--as {twin}" if is_named and not tree.name else f"--as {tree.name or 'NAME'} --replace"
        raise InvalidArgumentError(
            f"{tree.root} looks like a second copy of {twin}, which is already in this collection. If it is one, pass "
            f"{flags} to put it in that one's place. If it is something else, pass --keep-both"
        )


def refuse_copy_of_file(tree: Tree, stored: Iterable[str]) -> None:
    """For a file that is named by itself, and may be one of a named tree."""
    path = origin_of(tree.root)
    for origin in stored:
        name, _, relative = origin.partition("/")
        if name and relative and path.endswith(f"/{relative}") and origin not in tree.origins(tree.root):
            raise InvalidArgumentError(
                f"{tree.root} looks like a second copy of {origin}, which is already in this collection. If it is one, "
                f"pass --as {origin.rpartition('/')[0]}. If it is something else, pass --keep-both"
            )


def _with_the_same_files(tree: Tree, origins: Sequence[str]) -> str | None:
    """The start of the origins of a folder that has most of the tree's paths, and not many others."""
    relatives = set(map(tree.relative, tree.files))
    shared: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for origin in origins:
        for slash in re.finditer("/", origin):
            sizes[origin[: slash.end()]] += 1
            shared[origin[: slash.end()]] += origin[slash.end() :] in relatives
    alike = (prefix for prefix, count in shared.most_common() if 2 * count > max(sizes[prefix], len(relatives)))
    return next(alike, None)


def _pairs_on_disk(tree: Tree, twin: Path) -> list[tuple[Path, Path]]:
    pairs = ((file, twin / tree.relative(file)) for file in tree.files if twin.is_absolute())
    return [pair for pair in pairs if pair[1].is_file()]


def _are_mostly_identical(pairs: Sequence[tuple[Path, Path]], files: int) -> bool:
    try:
        return 2 * sum(filecmp.cmp(*pair, shallow=False) for pair in pairs) > files
    except OSError:
        return False


def _are_alike(pairs: Sequence[tuple[Path, Path]]) -> bool:
    sample = pairs[:: len(pairs) // _COMPARED_FILES + 1]
    return median(_likeness(*map(_words, pair)) for pair in sample) >= _ALIKE


def _words(path: Path) -> set[str]:
    try:
        with path.open("rb") as file:
            return set(_WORD.findall(file.read(_COMPARED_BYTES).decode(errors="ignore").lower()))
    except OSError:
        return set()


def _likeness(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second) if first or second else 1
