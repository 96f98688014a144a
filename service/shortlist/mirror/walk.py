"""Finds the files of a drive, leaving out what git would."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from shortlist.mirror.folders import Root
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.paths import is_within, name_of, upwards
from shortlist.mirror.report import Report
from shortlist.mirror.rules import Rules
from shortlist.reading.formats import FORMATS, format_of, suffix_of

_IGNORE_FILES = (".gitignore", ".shortlistignore")
_ALWAYS_IGNORED = ("node_modules", "__pycache__", "__MACOSX")

# Each with what to put before a path within the root, and what to take off it, to make it relative to the patterns.
_Patterns = list[tuple[str, int, GitIgnoreSpec]]


@dataclass(slots=True)
class LocalFile:
    """Its `etag` changes whenever it may have. Its `checksum` is filled in only where the plan needs it."""

    disk: str
    size: int
    modified_ns: int
    etag: str
    checksum: str = ""

    @classmethod
    def at(cls, disk: str, status: os.stat_result) -> LocalFile:
        # As git does, since a tool can put the time of modification back, but not the time of change.
        return cls(
            disk, status.st_size, status.st_mtime_ns, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        )


@dataclass(slots=True)
class Drive:
    """By path. `left_out` is what was not looked into on purpose, and `unknown` what could not be.

    `missing_beside` are the paths that have a rule and do not exist, in the rest of a folder that is walked in part.
    """

    files: dict[str, LocalFile] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)
    missing_beside: set[str] = field(default_factory=set)


class Walk:
    """Adds one root's files to the `drive`."""

    def __init__(self, root: Root, rules: Rules, options: IngestOptions, drive: Drive, report: Report) -> None:
        self._root, self._rules, self._options, self._drive, self._report = root, rules, options, drive, report

    def run(self) -> None:
        root = self._root
        if root.is_a_part:
            self._drive.missing_beside |= set(self._missing_beside())
        if root.disk.is_dir():
            self._walk(str(root.disk), "", self._patterns_from_above(), self._exclusions_from_above())
        elif root.is_folder:
            return
        elif format_of(root.path):
            self._drive.files[root.path] = LocalFile.at(str(root.disk), root.disk.stat())
        else:
            self._report.problem(root.disk, f"this kind of file is not supported; use one of {' '.join(FORMATS)}")

    def _missing_beside(self) -> Iterator[str]:
        top = self._root.location
        for above in upwards(self._root.path):
            if above in self._rules.folders and top in self._rules.folders[above].locations:
                break
            top = top.rpartition("/")[0]
        for path, folder in self._rules.folders.items() if top else ():
            if folder.HasField("readers") and is_within(path, {above}) and not is_within(path, {self._root.path}):
                places = (Path(top + unicodedata.normalize(form, path[len(above) :])) for form in ("NFC", "NFD"))
                if not any(place.exists() and place.resolve() == place for place in places):
                    yield path

    def _walk(self, folder: str, within: str, ignored: _Patterns, excluded: _Patterns) -> None:
        """`within` is the folder's path in the root, with a slash at its end."""
        path = name_of(f"{self._root.path}/{within}")[:-1]
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            names = {entry.name for entry in entries}
            specs = self._read(Path(folder), [name for name in _IGNORE_FILES if name in names])
        except OSError as error:
            self._drive.unknown.add(path)
            self._report.problem(error.filename or folder, str(error.strerror))
            return
        self._drive.folders.add(path)
        if within and "shortlist.db" in names:
            self._skip(folder, path, "a Shortlist data folder")
            return
        ignored = ignored + [("", len(within), spec) for spec in specs]
        excluded = excluded + [("", len(within), spec) for _, spec in self._rules.exclusions(path)]
        for entry in entries:
            try:
                self._visit(entry, within + entry.name, f"{path}/{name_of(entry.name)}", ignored, excluded)
            except OSError as error:
                self._drive.unknown.add(f"{path}/{name_of(entry.name)}")
                self._report.problem(entry.path, str(error.strerror))

    def _visit(self, entry: os.DirEntry[str], within: str, path: str, ignored: _Patterns, excluded: _Patterns) -> None:
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.is_symlink():
            self._drive.links.add(path)
        verdict = _verdict(within + "/" * is_folder, ignored + excluded)
        is_usual = is_folder and entry.name in _ALWAYS_IGNORED and self._options.uses_ignore_files
        if entry.name.startswith((".", "~$")):
            self._count(entry.path, path, "hidden", "it is hidden")
        elif verdict or (verdict is None and is_usual):
            self._count(entry.path, path, "ignored folders" if is_folder else "ignored", "it is ignored")
        elif entry.is_symlink():
            # What it leads to may have other readers than this folder.
            self._skip(entry.path, path, "a link")
        elif path in self._root.others:
            self._skip(entry.path, path, "it is ingested under a name of its own")
        elif is_folder:
            self._walk(entry.path, f"{within}/", ignored, excluded)
        elif entry.is_file() and format_of(entry.name):
            self._drive.files[path] = LocalFile.at(entry.path, entry.stat(follow_symlinks=False))
        else:
            self._count(
                entry.path, path, suffix_of(entry.name) or "without an extension", "no reader takes this kind of file"
            )

    def _skip(self, disk: str, path: str, why: str) -> None:
        self._drive.left_out.add(path)
        self._report.skip(disk, why)

    def _count(self, disk: str, path: str, kind: str, why: str) -> None:
        self._drive.left_out.add(path)
        self._report.skipped[kind] += 1
        if self._options.lists_skipped:
            self._report.skip(disk, why)

    def _patterns_from_above(self) -> _Patterns:
        """Those of the repository that the root is in."""
        top = self._root.disk.resolve()
        folders = [top, *top.parents]
        height = next((at for at, folder in enumerate(folders) if (folder / ".git").exists()), 0)
        places = [
            (folders[height], [".git/info/exclude"]),
            *((it, _IGNORE_FILES) for it in reversed(folders[1 : height + 1])),
        ]
        found = [(folder, spec) for folder, names in places for spec in self._read(folder, names)]
        return _unless_they_ignore_the_root(
            [(f"{top.relative_to(it)}/".removeprefix("./"), 0, spec) for it, spec in found]
        )

    def _exclusions_from_above(self) -> _Patterns:
        path = self._root.path
        found = [it for above in reversed(list(upwards(path))[1:]) for it in self._rules.exclusions(above)]
        return _unless_they_ignore_the_root([(f"{path[len(above) + 1 :]}/", 0, spec) for above, spec in found])

    def _read(self, folder: Path, names: Sequence[str]) -> list[GitIgnoreSpec]:
        files = (folder / name for name in names if self._options.uses_ignore_files)
        texts = (file.read_text("utf-8-sig", "replace") for file in files if file.is_file())
        return [GitIgnoreSpec.from_lines(filter(_is_a_pattern, text.splitlines())) for text in texts]


def _is_a_pattern(line: str) -> bool:
    """Git passes over a line that is none."""
    with suppress(ValueError, re.error):
        GitIgnoreSpec.from_lines([line])
        return True
    return False


def _unless_they_ignore_the_root(patterns: _Patterns) -> _Patterns:
    """It was asked for all the same, so they then apply only within it."""
    return [("", 0, spec) for _, _, spec in patterns] if _verdict("any file", patterns) else patterns


def _verdict(within: str, patterns: _Patterns) -> bool | None:
    """Whether it is ignored. The last one that has a match decides."""
    verdicts = (spec.check_file(before + within[cut:]).include for before, cut, spec in reversed(patterns))
    return next((verdict for verdict in verdicts if verdict is not None), None)
