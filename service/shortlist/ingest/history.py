"""What earlier runs stored from these files."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from shortlist.ingest.access import Audience, audience_of
from shortlist.ingest.remote import RemoteCollection
from shortlist.v1.document_pb2 import Document
from shortlist.v1.index_pb2 import ManifestEntry
from shortlist.values import limits
from shortlist.values.collections import AccessHistory

# A file that loses its last passage for some audience leaves a document with no text, to say that it had one. This
# is that document's first principal and the start of its others, so it is in no caller's listing.
_MARK = "shortlist-ingest-marker:"
_QUICK_ENTRIES = 20_000


@dataclass(slots=True)
class FileHistory:
    """The audience of each passage and of each marker, by tenant and id, and the sources that the passages have."""

    passages: dict[tuple[str, str], Audience] = field(default_factory=dict)
    markers: dict[tuple[str, str], Audience] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)

    @property
    def audiences(self) -> set[Audience]:
        return {*self.passages.values(), *self.markers.values()}


class History:
    """Read before anything is written, or this run's own writes would be in it. With a named `tenant`, only its own.

    Rows may name their tenants beside `--tenant ''`, so with that every tenant's is read.
    """

    def __init__(self, remote: RemoteCollection, tenant: str | None) -> None:
        self._remote = remote
        self._tenant = tenant
        self._is_new = remote.find() is None
        self.of_collection = AccessHistory()
        if not self._is_new:
            held = remote.tenants()
            self.of_collection = AccessHistory(held.has_held_restricted, held.has_held_other_tenants)
        # An origin for each source that a scan of the manifest has met.
        self.source_origins: dict[str, str] = {}
        self._by_origin: dict[str, FileHistory] = {}

    def of_file(self, origins: Sequence[str]) -> FileHistory:
        """Under all the origins that a file has had."""
        whole = FileHistory()
        for origin in origins:
            if origin not in self._by_origin:
                self._by_origin[origin] = self._read(origin, self._tenants(origin))
            whole.passages |= self._by_origin[origin].passages
            whole.markers |= self._by_origin[origin].markers
            whole.sources |= self._by_origin[origin].sources
        return whole

    def in_other_tenants(self, origin: str) -> dict[tuple[str, str], Audience]:
        """The file's passages outside the one tenant whose history was read."""
        tenants = [tenant for tenant in self._remote.tenants(origin).tenants if tenant != self._tenant]
        return self._read(origin, tenants).passages

    @cached_property
    def origins(self) -> dict[str, set[str]]:
        """Every origin, with the tenants that have it. This reads the whole manifest."""
        found: dict[str, set[str]] = {}
        for tenant, entry in self._entries():
            found.setdefault(entry.origin, set()).add(tenant)
        return found

    @cached_property
    def first_origins(self) -> set[str]:
        """As many as can be read in a moment."""
        return {entry.origin for _, entry in islice(self._entries(), _QUICK_ENTRIES)}

    def _entries(self) -> Iterator[tuple[str, ManifestEntry]]:
        for tenant in self._tenants():
            for entry in self._remote.manifest(tenant):
                self.source_origins.setdefault(entry.source, entry.origin)
                yield tenant, entry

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
                    history.sources.add(entry.source)
        return history


def marker(origin: str, audience: Audience) -> Document:
    principals = [(_MARK + name)[: limits.ID] for name in audience.principals[: limits.PRINCIPALS - 1]]
    digest = hashlib.sha256(repr((origin, audience.principals)).encode()).hexdigest()
    return Document(id=_MARK + digest[:16], origin=origin, allowed_principals=[_MARK, *principals])
