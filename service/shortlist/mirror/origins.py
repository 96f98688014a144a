"""Tells where a file's text was before, from checksums and names. It can only make a file's readers fewer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from shortlist.mirror.walk import LocalFile
from shortlist.reading.formats import format_of
from shortlist.v1.file_pb2 import File
from shortlist.values.files import Principals, principals_of


class Origins:
    """`gone` are the records whose files are no longer there. Each that is `taken` leaves them."""

    def __init__(self, files: Mapping[str, LocalFile], records: Mapping[str, File], gone: Iterable[File]) -> None:
        self.gone = {record.path: record for record in gone}
        self._by_checksum, self._gone_by_name = defaultdict[str, list[File]](list), defaultdict[str, list[File]](list)
        self._gone_by_checksum = defaultdict[str, list[File]](list)
        for record in records.values():
            if record.size:
                self._by_checksum[record.checksum].append(record)
        for record in self.gone.values():
            self._gone_by_name[_name(record.path)].append(record)
            if record.size:
                self._gone_by_checksum[record.checksum].append(record)
        new = [path for path in files if path not in records]
        self._arrivals = defaultdict[str, list[str]](list)
        for path, file in files.items():
            is_stored = path in records and records[path].is_complete and records[path].checksum == file.checksum
            if file.size and file.checksum and not is_stored:
                self._arrivals[file.checksum].append(path)
        self._moved_from: dict[str, File] = {}
        for path in new:
            self._take(path, self._gone_by_checksum.get(files[path].checksum, []))
        names = Counter(_name(path) for path in new if path not in self._moved_from)
        for path in new:
            # One that was edited as well is known by its name, if nothing else has that.
            if path not in self._moved_from and names[_name(path)] == 1 and len(self._namesakes(path)) == 1:
                self._take(path, self._namesakes(path))
        # Their bytes were never recorded, so any new file may be one of them.
        self._unknown = [record for record in self.gone.values() if not record.checksum and record.passages]

    def moved_from(self, path: str) -> File | None:
        return self._moved_from.get(path)

    def restriction(self, path: str, file: LocalFile, *, is_new: bool) -> Principals:
        """Of text that has just arrived at `path`."""
        origin = self._moved_from.get(path)
        if origin and restriction_of(origin):
            return restriction_of(origin)
        if copies := [record for record in self._by_checksum.get(file.checksum, ()) if record.path != path]:
            return _readers_of_any(copies) if all(map(restriction_of, copies)) else ()
        return _readers_of_any([*self._namesakes(path), *self._unknown]) if is_new and not origin else ()

    def arrivals_of(self, record: File) -> list[str]:
        """The paths at which its bytes are yet to be stored."""
        return self._arrivals.get(record.checksum, [])

    def has_arrived_elsewhere(self, record: File) -> bool:
        """At a path of this run, or under other readers at any path."""
        copies = (it for it in self._by_checksum.get(record.checksum, ()) if it.path not in self.gone)
        return bool(self.arrivals_of(record)) or any(it.principals != record.principals for it in copies)

    def _namesakes(self, path: str) -> list[File]:
        return [record for record in self._gone_by_name.get(_name(path), ()) if record.path in self.gone]

    def _take(self, path: str, candidates: list[File]) -> None:
        fitting = (it for it in candidates if it.path in self.gone and format_of(it.path) == format_of(path))
        if origin := min(fitting, key=lambda it: _name(it.path) != _name(path), default=None):
            self._moved_from[path] = self.gone.pop(origin.path)


def restriction_of(record: File) -> Principals:
    """Leaves out what the file says of itself, since it says that wherever it is."""
    own = record.given_readers.principals if record.states_readers or record.public else record.principals
    return tuple(own or record.marks.kept_principals)


def _readers_of_any(records: Iterable[File]) -> Principals:
    return principals_of(name for record in records for name in restriction_of(record))


def _name(path: str) -> str:
    return path.rpartition("/")[2]
