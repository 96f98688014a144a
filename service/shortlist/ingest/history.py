"""What earlier runs stored from these files."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shortlist.ingest.access import Audience, audience_of
from shortlist.ingest.files import origin_of
from shortlist.ingest.remote import RemoteCollection
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits
from shortlist.values.collections import AccessHistory

# A file that loses its last passage for some audience leaves a document with no text, to say that it had one. This
# is that document's first principal and the start of its others, so it is in no caller's listing.
_MARK = "shortlist-ingest-marker:"


@dataclass(slots=True)
class FileHistory:
    """The audience of each passage and of each marker, by tenant and id."""

    passages: dict[tuple[str, str], Audience] = field(default_factory=dict)
    markers: dict[tuple[str, str], Audience] = field(default_factory=dict)

    @property
    def audiences(self) -> set[Audience]:
        return {*self.passages.values(), *self.markers.values()}


class History:
    """Read before anything is written, or this run's own writes would be in it. With a `tenant`, only that one's."""

    def __init__(self, remote: RemoteCollection, tenant: str | None, files: Sequence[Path]) -> None:
        self._remote = remote
        self._tenant = tenant
        self._is_new = remote.find() is None
        self.of_collection = AccessHistory()
        if not self._is_new:
            held = remote.tenants()
            self.of_collection = AccessHistory(held.has_held_restricted, held.has_held_other_tenants)
        self.of_file = {origin: self._read(origin, self._tenants(origin)) for origin in map(origin_of, files)}

    def in_other_tenants(self, origin: str) -> dict[tuple[str, str], Audience]:
        """The file's passages outside the one tenant whose history was read."""
        tenants = [tenant for tenant in self._remote.tenants(origin).tenants if tenant != self._tenant]
        return self._read(origin, tenants).passages

    def of_files_now_gone(self, paths: Sequence[Path]) -> dict[str, list[str]]:
        """The ids, by tenant, that came from files which are no longer in the folders among `paths`."""
        folders = tuple(origin_of(path).rstrip(os.sep) + os.sep for path in paths if path.is_dir())
        found = {}
        for tenant in self._tenants():
            entries = [entry for entry in self._remote.manifest(tenant) if entry.origin.startswith(folders)]
            origins = {entry.origin for entry in entries} - self.of_file.keys()
            gone = {origin for origin in origins if not Path(origin).exists()}
            found[tenant] = [entry.id for entry in entries if entry.origin in gone]
        return found

    def _tenants(self, origin: str = "") -> Sequence[str]:
        if self._is_new:
            return []
        return [self._tenant] if self._tenant else self._remote.tenants(origin).tenants

    def _read(self, origin: str, tenants: Sequence[str]) -> FileHistory:
        history = FileHistory()
        for tenant in tenants:
            for entry in self._remote.manifest(tenant, origin):
                if entry.allowed_principals[:1] == [_MARK]:
                    principals = (name.removeprefix(_MARK) for name in entry.allowed_principals[1:])
                    history.markers[tenant, entry.id] = audience_of(tenant, principals)
                else:
                    history.passages[tenant, entry.id] = audience_of(tenant, entry.allowed_principals)
        return history


def marker(origin: str, audience: Audience) -> Document:
    principals = [(_MARK + name)[: limits.ID] for name in audience.principals[: limits.PRINCIPALS - 1]]
    digest = hashlib.sha256(repr((origin, audience.principals)).encode()).hexdigest()
    return Document(id=_MARK + digest[:16], origin=origin, allowed_principals=[_MARK, *principals])
