"""Notices that a tree is another copy of one that the collection already has."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean

from shortlist.ingest.stats import IngestStats
from shortlist.ingest.trees import Tree
from shortlist.values.errors import InvalidArgumentError

_COMPARED_FILES = 20
_COMPARED_BYTES = 65_536
# The share of words in common. Versions of one page have far more, and translations of it less.
_ALIKE = 0.3
_WORD = re.compile(r"[a-z0-9]+|[^\W_]")


def settle_copy(tree: Tree, trees: Sequence[Tree], stored: Collection[str], stats: IngestStats) -> None:
    """A named tree takes an unnamed copy's place. An unnamed one is refused: only the user knows which is current."""
    own = tuple(prefix for other in trees for prefix in other.prefixes)
    others = [
        origin for origin in stored if not origin.startswith(own) and (Path(origin).is_absolute() or not tree.name)
    ]
    if not (prefix := _with_the_same_files(tree, others)):
        return
    twin = prefix.rstrip("/")
    if not _has_alike_content(tree, Path(twin)):
        stats.say(f"{tree.root} has the same file names as {twin}, but other contents, so both are kept")
    elif tree.name:
        stats.say(f"{tree.root} takes the place of {twin}, which is another copy of it")
        tree.replaces = prefix
    else:
        name = "NAME" if Path(twin).is_absolute() else twin
        raise InvalidArgumentError(
            f"{tree.root} looks like a second copy of {twin}, which is already in this collection. "
            f"Pass --as {name} to replace that, and on every later run, or --keep-both"
        )


def _with_the_same_files(tree: Tree, origins: Sequence[str]) -> str | None:
    """The start of the origins of a folder that shares at least half of the paths that it or the tree has."""
    relatives = set(map(tree.relative, tree.files))
    shared: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for origin in origins:
        for slash in re.finditer("/", origin):
            sizes[origin[: slash.end()]] += 1
            shared[origin[: slash.end()]] += origin[slash.end() :] in relatives
    alike = (prefix for prefix, count in shared.most_common() if 2 * count >= max(sizes[prefix], len(relatives)))
    return next(alike, None)


def _has_alike_content(tree: Tree, folder: Path) -> bool:
    """True too where the other's files are not there to compare."""
    pairs = [(file, folder / tree.relative(file)) for file in tree.files] if folder.is_absolute() else []
    present = [pair for pair in pairs if pair[1].is_file()]
    sample = present[:: len(present) // _COMPARED_FILES + 1]
    return not sample or fmean(_likeness(*map(_words, pair)) for pair in sample) >= _ALIKE


def _words(path: Path) -> set[str]:
    try:
        with path.open("rb") as file:
            return set(_WORD.findall(file.read(_COMPARED_BYTES).decode(errors="ignore").lower()))
    except OSError:
        return set()


def _likeness(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second) if first or second else 1
