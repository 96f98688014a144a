"""What earlier runs stored from these files, and from files that have gone from beside them."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from shortlist.ingest.files import origin_of
from shortlist.ingest.remote import RemoteCollection

Principals = tuple[str, ...]
# By tenant, then by id.
Stored = dict[str, dict[str, Principals]]


class History:
    """With a `tenant`, it looks no further than that one."""

    def __init__(
        self, remote: RemoteCollection, tenant: str | None, paths: Sequence[Path], files: Sequence[Path]
    ) -> None:
        self._remote = remote
        self._tenant = tenant
        self._folders = tuple(origin_of(path).rstrip(os.sep) + os.sep for path in paths if path.is_dir())
        self._origins = set(map(origin_of, files))
        self._is_new = remote.find() is None
        # Read before anything is written, or this run's own writes would look like history.
        self._stored = {origin: self._read(origin) for origin in self._origins}
        self._owners = {tenant for file in self._stored.values() for tenant in file}

    def of(self, origin: str) -> Stored:
        return self._stored[origin]

    def suspects_new_files(self, tenant: str) -> str | None:
        """A reason to think that a flag was forgotten, when a file not seen before would be public in this tenant."""
        if not tenant and self._tenant is None and self._owners and "" not in self._owners:
            return "the files beside it all belong to tenants"
        return self._sign_of_restriction

    @cached_property
    def _sign_of_restriction(self) -> str | None:
        if self._owners and all(all(ids.values()) for file in self._stored.values() for ids in file.values()):
            return "the files beside it are all restricted"
        beside = {Path(origin).parent for origin in self._origins}
        for tenant in self._tenants(restricted_only=True):
            for origin in {entry.origin for entry in self._remote.manifest(tenant, restricted_only=True)}:
                if (origin.startswith(self._folders) or Path(origin).parent in beside) and self._is_gone(origin):
                    return f"it may be {origin}, which was restricted, under a new name"
        return None

    def of_files_now_gone(self) -> dict[str, list[str]]:
        """The ids, by tenant, that came from files which are no longer in the folders."""
        found = {}
        for tenant in self._tenants():
            entries = [entry for entry in self._remote.manifest(tenant) if entry.origin.startswith(self._folders)]
            gone = set(filter(self._is_gone, {entry.origin for entry in entries}))
            found[tenant] = [entry.id for entry in entries if entry.origin in gone]
        return found

    def _is_gone(self, origin: str) -> bool:
        return bool(origin) and origin not in self._origins and not Path(origin).exists()

    def _tenants(self, origin: str = "", *, restricted_only: bool = False) -> Sequence[str]:
        if self._is_new:
            return []
        return [self._tenant] if self._tenant else self._remote.tenants(origin, restricted_only=restricted_only)

    def _read(self, origin: str) -> Stored:
        stored = {
            tenant: {entry.id: tuple(entry.allowed_principals) for entry in self._remote.manifest(tenant, origin)}
            for tenant in self._tenants(origin)
        }
        return {tenant: ids for tenant, ids in stored.items() if ids}
