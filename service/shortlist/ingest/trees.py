"""The files and folders that a run was given, and what each of their files is known by."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shortlist.ingest.files import origin_of, printable


@dataclass
class Tree:
    """One path of the command line. A folder that is gone is still a tree, so that it can be pruned.

    A file's origin is its full path or, in a tree that has a `name`, that name and its path in the tree.
    `replaces` is the start of the origins of another copy, whose passages this tree takes over.
    """

    root: Path
    name: str | None = None
    files: list[Path] = field(default_factory=list)
    ignored: set[Path] = field(default_factory=set)
    replaces: str | None = None

    @cached_property
    def is_folder(self) -> bool:
        return not self.root.is_file()

    @cached_property
    def label(self) -> str:
        """What its files' sources start with, by default."""
        # Not resolved, so that a link such as `current` keeps its name when it is pointed elsewhere.
        folder = printable(Path(os.path.normpath(self.root.absolute())).name) if self.is_folder else ""
        return f"{name}/" if (name := self.name or folder) else ""

    @property
    def prefixes(self) -> list[str]:
        """What the origins of its files start with, or did."""
        by_path = origin_of(self.root).rstrip(os.sep) + os.sep
        return list(filter(None, (self.name and f"{self.name}/", by_path, self.replaces))) if self.is_folder else []

    def relative(self, path: Path) -> str:
        return printable(path.relative_to(self.root).as_posix() if self.is_folder else path.name)

    def origins(self, path: Path) -> list[str]:
        """The file's origin, and then any that it may have had before."""
        named = [f"{self.name}/{self.relative(path)}"] if self.name else []
        replaced = [self.replaces + self.relative(path)] if self.replaces else []
        return [*named, origin_of(path), *replaced]

    def has_lost(self, origin: str) -> bool:
        """Whether the origin is that of a file which this tree once had, and now lacks or ignores."""
        paths = (self.root / origin.removeprefix(prefix) for prefix in self.prefixes if origin.startswith(prefix))
        return any(not path.exists() or not self.ignored.isdisjoint([path, *path.parents]) for path in paths)


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file to read. Its passages get `source` unless they state their own."""

    path: Path
    origins: Sequence[str]
    source: str

    @property
    def origin(self) -> str:
        return self.origins[0]


def is_gone(origin: str, trees: Sequence[Tree]) -> bool:
    """A file of a named tree that is not in this run may be anywhere, and so is never gone."""
    return any(tree.has_lost(origin) for tree in trees) or (Path(origin).is_absolute() and not Path(origin).exists())
