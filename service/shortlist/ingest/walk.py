"""Finds the files to ingest, leaving out what git would."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from shortlist.ingest.files import origin_of
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.readers.formats import FORMATS, format_of
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.trees import Tree
from shortlist.values.errors import InvalidArgumentError

_IGNORE_FILES = (".gitignore", ".shortlistignore")
_ALWAYS_IGNORED = ["node_modules/", "__pycache__/", "__MACOSX/"]

# Each with the folder that its patterns are relative to. The last one that has a match decides.
_Rules = list[tuple[Path, GitIgnoreSpec]]


def find_trees(paths: Sequence[Path], options: IngestOptions, stats: IngestStats) -> list[Tree]:
    trees, found = [], dict[str, Path]()
    for path in paths:
        tree = Tree(path, options.tree_name)
        if not path.exists() and not options.prune:
            raise InvalidArgumentError(f"{path} does not exist")
        if not tree.is_folder and not format_of(path):
            stats.problem(path, BadInputError(f"this kind of file is not supported; use one of {' '.join(FORMATS)}"))
            continue
        files = _Walk(tree, options, stats).files() if path.is_dir() else [path] * path.exists()
        for file in files:
            if (origin := origin_of(file)) not in found:
                found[origin] = file
                tree.files.append(file)
            elif found[origin] != file:
                stats.skip(file, f"the same file as {found[origin]}")
        trees.append(tree)
    return trees


class _Walk:
    def __init__(self, tree: Tree, options: IngestOptions, stats: IngestStats) -> None:
        self._tree = tree
        self._stats = stats
        self._top = tree.root.resolve()
        self._uses_ignore_files = options.uses_ignore_files
        try:
            self._excluded: _Rules = [(self._top, GitIgnoreSpec.from_lines(options.excluded))]
        except ValueError as error:
            raise InvalidArgumentError(str(error), field="--exclude") from None

    def files(self) -> Iterator[Path]:
        rules = [(self._top, GitIgnoreSpec.from_lines(_ALWAYS_IGNORED))] if self._uses_ignore_files else []
        return self._walk(self._tree.root, rules + self._rules_from_above())

    def _rules_from_above(self) -> _Rules:
        """Those of the repository that the tree is in."""
        folders = [self._top, *self._top.parents]
        height = next((at for at, folder in enumerate(folders) if (folder / ".git").exists()), 0)
        rules = self._rules_in(folders[height], [".git/info/exclude"])
        rules += [rule for folder in reversed(folders[1 : height + 1]) for rule in self._rules_in(folder)]
        # A tree that they ignore was asked for all the same, so they apply only within it.
        return [(self._top, spec) for _, spec in rules] if _is_ignored(self._top / "any file", False, rules) else rules

    def _rules_in(self, folder: Path, names: Sequence[str] = _IGNORE_FILES) -> _Rules:
        rules = []
        for file in (folder / name for name in names if self._uses_ignore_files):
            try:
                if file.is_file():
                    lines = file.read_text("utf-8-sig", "replace").splitlines()
                    rules.append((folder.resolve(), GitIgnoreSpec.from_lines(lines)))
            except (OSError, ValueError) as error:
                raise InvalidArgumentError(f"{file} cannot be used ({error}); mend it, or pass --no-ignore") from None
        return rules

    def _walk(self, folder: Path, rules: _Rules) -> Iterator[Path]:
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            self._stats.problem(folder, BadInputError(str(error.strerror)))
            return
        rules = rules + self._rules_in(folder)
        for entry in entries:
            is_folder = entry.is_dir()
            if entry.name.startswith((".", "~$")):
                self._stats.skipped["hidden"] += 1
            elif _is_ignored(self._top / entry.relative_to(self._tree.root), is_folder, rules + self._excluded):
                self._tree.ignored.add(entry)
                self._stats.skipped["ignored folders" if is_folder else "ignored"] += 1
            elif entry.is_symlink():
                # What it leads to may have other readers than this folder.
                self._tree.ignored.add(entry)
                self._stats.skip(entry, "a link")
            elif is_folder and (entry / "shortlist.db").exists():
                self._stats.skip(entry, "a Shortlist data folder")
            elif is_folder:
                yield from self._walk(entry, rules)
            elif entry.is_file() and format_of(entry):
                yield entry
            else:
                self._stats.skipped[entry.suffix.lower() or "without an extension"] += 1


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    verdicts = (
        spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include for base, spec in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)
