"""Names each path of the command line, and adds the run's flags to what is remembered of it.

A folder is its name: that of `--as`, or its place in a folder that is known, or else the last part of its path.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shortlist.mirror.options import IngestOptions
from shortlist.mirror.paths import is_within, name_of, printable, upwards
from shortlist.mirror.rules import Rules
from shortlist.v1.file_pb2 import Folder, Readers, ReadOptions
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.files import principals_of

_REMEMBERED_LOCATIONS = 8


@dataclass(slots=True)
class Root:
    """A path of the command line. One that `is_new` was never ingested; `elsewhere` is where it was, if not here.

    `others` are the folders inside it that have names of their own.
    """

    disk: Path
    location: str
    is_folder: bool
    path: str = ""
    is_new: bool = False
    is_a_part: bool = False
    elsewhere: str = ""
    others: set[str] = field(default_factory=set)

    @classmethod
    def at(cls, disk: Path) -> Root:
        return cls(disk, printable(disk.resolve()), not disk.is_file())

    @property
    def own_name(self) -> str:
        # Not resolved, so that a link such as `current` keeps its name when it is pointed elsewhere.
        return name_of(Path(os.path.normpath(self.disk.absolute())).name)


class Folders:
    """One tenant's. `renamed` maps each that was ingested by itself to its place in the folder around it."""

    def __init__(self, saved: Mapping[str, Folder]) -> None:
        self._saved = saved
        self.by_path = {path: Folder.FromString(folder.SerializeToString()) for path, folder in saved.items()}
        self.renamed: dict[str, str] = {}
        self._by_location: dict[str, list[str]] = {}
        for folder in saved.values():
            for location in folder.locations:
                self._by_location.setdefault(location, []).append(folder.path)

    @property
    def changed(self) -> list[Folder]:
        return [folder for path, folder in self.by_path.items() if folder != self._saved.get(path)]

    @property
    def forgotten(self) -> list[str]:
        return [path for path in self._saved if path not in self.by_path]

    def known_place(self, root: Root) -> str | None:
        for location in upwards(root.location):
            paths = [path for path in self._by_location.get(location, ()) if path in self.by_path]
            if paths[1:]:
                raise InvalidArgumentError(
                    f"{root.disk} is known as both {quoted(paths[0])} and {quoted(paths[1])}; pass --as"
                )
            if paths:
                return paths[0] + name_of(root.location[len(location) :])
        return None

    def add(
        self, root: Root, options: IngestOptions, access: Mapping[str, Readers], say: Callable[[str], None]
    ) -> None:
        """Gives the root its path."""
        known = None if options.name else self.known_place(root)
        root.path = known or path_for(root, options)
        root.is_new = not is_within(root.path, self._saved)
        folder = self.by_path.setdefault(root.path, Folder(path=root.path))
        root.is_a_part = bool(known) and root.location not in folder.locations
        if not known and root.disk.exists():
            self._locate(root, folder, options)
        if root.is_folder:
            self._absorb(root)
        self._set_readers(root, options, access, say)
        self._set_reading(root, options)
        if folder == Folder(path=root.path):
            del self.by_path[root.path]

    def _locate(self, root: Root, folder: Folder, options: IngestOptions) -> None:
        if folder.locations and root.location not in folder.locations and not options.name:
            root.elsewhere = folder.locations[0]
        apart = [
            it for it in folder.locations if not (is_within(it, {root.location}) or is_within(root.location, {it}))
        ]
        if root.location not in folder.locations:
            folder.locations[:] = [root.location, *apart][:_REMEMBERED_LOCATIONS]
            self._by_location.setdefault(root.location, []).append(root.path)
        folder.is_named |= bool(options.name)

    def _absorb(self, root: Root) -> None:
        for location in sorted(it for it in self._by_location if is_within(it, {root.location})):
            place = root.path + name_of(location[len(root.location) :])
            for old in (path for path in self._by_location[location] if path in self.by_path and path != place):
                if self.by_path[old].is_named:
                    root.others |= {place} - {root.path}
                elif not (is_within(old, {root.path}) or is_within(root.path, {old})):
                    self._rename(old, place)

    def _rename(self, old: str, new: str) -> None:
        self.renamed[old] = new
        for path in [path for path in self.by_path if is_within(path, {old})]:
            moved = self.by_path.pop(path)
            moved.path = new + path[len(old) :]
            moved.given_by = new + moved.given_by[len(old) :] if moved.given_by else ""
            moved.ClearField("locations")
            if (there := self.by_path.setdefault(moved.path, moved)) is not moved:
                for descriptor, _ in there.ListFields():
                    moved.ClearField(descriptor.name)  # type: ignore[arg-type]
                there.MergeFrom(moved)

    def _set_readers(
        self, root: Root, options: IngestOptions, access: Mapping[str, Readers], say: Callable[[str], None]
    ) -> None:
        own = {f"{root.path}/{relative}".rstrip("/"): readers for relative, readers in access.items()}
        ruled = [folder for folder in self._within(root) if folder.HasField("readers") and folder.path not in own]
        if unknown := set(options.dropped_rules) - {folder.path for folder in ruled}:
            raise InvalidArgumentError(f"{quoted(min(unknown))} has no rule that can be dropped", field="--drop-rule")
        for folder in ruled:
            is_replaced = access and folder.given_by == root.path and not folder.readers.is_default
            if is_replaced or folder.path in options.dropped_rules:
                say(f"{folder.path}: its rule is gone, which was {_in_words(folder.readers)}")
                folder.ClearField("readers")
                folder.ClearField("given_by")
            elif access and folder.path != root.path:
                say(f"{folder.path} stays {_in_words(folder.readers)} by an earlier command; see --drop-rule")
        folder = self.by_path[root.path]
        folder.has_given_tenant |= options.tenant is not None and bool(folder.locations)
        if options.public and folder.readers.principals and not options.lift_restrictions:
            say(f"{root.disk} stays {_in_words(folder.readers)}; --lift-restrictions would open it")
        elif options.public or options.principals:
            own[root.path] = Readers(principals=principals_of(options.principals), is_default=True)
        for path, readers in own.items():
            folder = self.by_path.setdefault(path, Folder(path=path))
            folder.ClearField("readers")
            folder.MergeFrom(Folder(readers=readers, given_by=root.path))

    def _set_reading(self, root: Root, options: IngestOptions) -> None:
        folder = self.by_path[root.path]
        if options.base_url is not None:
            folder.base_url = options.base_url
        if options.excluded is not None:
            folder.excluded[:] = filter(None, options.excluded)
        if options.reading:
            above = {path: self.by_path[path] for path in upwards(root.path) if path in self.by_path}
            folder.options.CopyFrom(Rules(above).options(root.path))
            folder.options.SetInParent()
            for each in self._within(root):
                if each.HasField("options"):
                    _apply_flags(options, each.options)

    def _within(self, root: Root) -> list[Folder]:
        paths = self.by_path if root.is_folder else [root.path]
        return [self.by_path[path] for path in paths if is_within(path, {root.path})]


def path_for(root: Root, options: IngestOptions) -> str:
    """Where it is in no known folder."""
    if options.name:
        return name_of(options.name) if root.is_folder else f"{name_of(options.name)}/{root.own_name}"
    if not root.own_name:
        raise InvalidArgumentError(f"{root.disk} has no name of its own; give it one with --as")
    return root.own_name


def _in_words(readers: Readers) -> str:
    return f"restricted to {', '.join(readers.principals)}" if readers.principals else "public"


def _apply_flags(options: IngestOptions, remembered: ReadOptions) -> None:
    """An empty value clears one."""
    columns = {**remembered.columns, **options.reading.get("columns", {})}
    given: dict[str, Any] = {
        name: list(filter(None, value)) if isinstance(value, list) else value for name, value in options.reading.items()
    }
    given["columns"] = {role: name for role, name in columns.items() if name}
    for name in given:
        remembered.ClearField(name)  # type: ignore[arg-type]
    remembered.MergeFrom(ReadOptions(**given))
