"""Decides what each file of a run is known by, given what earlier runs stored."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from shortlist.ingest.copies import settle_copy
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.stats import IngestStats
from shortlist.ingest.trees import SourceFile, Tree


def identify(trees: Sequence[Tree], history: History, options: IngestOptions, stats: IngestStats) -> list[SourceFile]:
    """Also has `history` read each file's past."""
    files = []
    for tree in trees:
        new = sum(not history.of_file(tree.origins(path)).passages for path in tree.files)
        if tree.is_folder and tree.files and not options.keep_both and (tree.name or 2 * new >= len(tree.files)):
            settle_copy(tree, trees, history.origins, stats)
        files += source_files(tree, options, {path: history.of_file(tree.origins(path)).sources for path in tree.files})
    return files


def source_files(tree: Tree, options: IngestOptions, earlier: Mapping[Path, Collection[str]]) -> list[SourceFile]:
    """A source is the tree's name or address, and the file's path in it.

    Where the files' `earlier` sources say more than that, they stand: this is a part of a tree that is already in.
    """
    start = f"{options.base_url.rstrip('/')}/" if options.base_url else tree.label
    starts = Counter(
        source.removesuffix(_path_after(source, tree, path))
        for path in tree.files
        for source in earlier.get(path, ())
        if source.endswith("/" + _path_after(source, tree, path))
    )
    start = next((other for other, _ in starts.most_common() if _says_more(other, start)), start)
    return [SourceFile(path, tree.origins(path), start + _path_after(start, tree, path)) for path in tree.files]


def _says_more(earlier: str, start: str) -> bool:
    if _is_link(start):
        return earlier.startswith(start)
    depends_on_where_it_ran = earlier.startswith("/") or "../" in earlier
    return _is_link(earlier) or (f"/{earlier}".endswith(f"/{start}") and not depends_on_where_it_ran)


def _path_after(start: str, tree: Tree, path: Path) -> str:
    return quote(tree.relative(path)) if _is_link(start) else tree.relative(path)


def _is_link(source: str) -> bool:
    return "://" in source
