"""Decides what each file of a run is known by, given what earlier runs stored."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from shortlist.ingest.copies import refuse_copy_of_file, settle_copy
from shortlist.ingest.history import History
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.stats import IngestStats
from shortlist.ingest.trees import SourceFile, Tree


def identify(trees: Sequence[Tree], history: History, options: IngestOptions, stats: IngestStats) -> list[SourceFile]:
    """Also has `history` read each file's past."""
    files: list[SourceFile] = []
    for tree in trees:
        new = sum(not history.of_file(tree.origins(path)).passages for path in tree.files)
        may_be_a_copy = tree.files and not options.keep_both and (2 * new >= len(tree.files) or options.replace)
        if may_be_a_copy and tree.is_folder:
            settle_copy(tree, trees, history, options, stats)
        elif may_be_a_copy and new:
            refuse_copy_of_file(tree, history.first_origins)
        files += source_files(tree, options, {path: history.of_file(tree.origins(path)).sources for path in tree.files})
    _warn_of_shared_sources(files, history, stats)
    return files


def source_files(tree: Tree, options: IngestOptions, earlier: Mapping[Path, Collection[str]]) -> list[SourceFile]:
    """A source is the tree's name or address, and the file's path in it."""
    start = f"{options.base_url.rstrip('/')}/" if options.base_url else _earlier_start(tree, earlier) or tree.label
    return [SourceFile(path, tree.origins(path), start + _path_after(start, tree, path)) for path in tree.files]


def _earlier_start(tree: Tree, earlier: Mapping[Path, Collection[str]]) -> str | None:
    """What the files' sources began with, if that is a link, or shows this to be a part of a larger tree."""
    starts = Counter(
        source.removesuffix(_path_after(source, tree, path))
        for path, sources in earlier.items()
        for source in sources
        if source.endswith("/" + _path_after(source, tree, path))
    )
    for start, _ in starts.most_common():
        depends_on_where_it_ran = start.startswith("/") or "../" in start
        is_of_a_larger_tree = not tree.name and f"/{start}".endswith(f"/{tree.label}") and not depends_on_where_it_ran
        if _is_link(start) or is_of_a_larger_tree:
            return start
    return None


def _warn_of_shared_sources(files: Sequence[SourceFile], history: History, stats: IngestStats) -> None:
    owners = dict(history.source_origins)
    shared = [file for file in files if owners.setdefault(file.source, file.origin) not in file.origins]
    for file in shared[:1]:
        stats.say(
            f"{len(shared):,} files have the same source as another, as {file.path} has {file.source}; "
            "to tell them apart, ingest each folder with its own --as"
        )


def _path_after(start: str, tree: Tree, path: Path) -> str:
    return quote(tree.relative(path)) if _is_link(start) else tree.relative(path)


def _is_link(source: str) -> bool:
    return "://" in source
