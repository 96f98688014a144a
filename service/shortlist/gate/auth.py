"""Bearer keys, and what each may do."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from shortlist.values import limits
from shortlist.values.errors import (
    InvalidArgumentError,
    PermissionDeniedError,
    SetupError,
    UnauthenticatedError,
    quoted,
)
from shortlist.values.files import holds_records
from shortlist.values.settings import Section, read_secret, read_secret_file
from shortlist.wire import checks

EVERY_TENANT = "*"


class Access(IntEnum):
    """Each level includes those below it."""

    NONE = 0
    READ = 1
    WRITE = 2
    ADMIN = 3


class KeySettings(Section):
    key_env: str | None = None
    key_file: Path | None = None
    access: Literal["read", "write", "admin"] = "read"
    tenants: list[str] = Field(min_length=1)
    principals: list[str] | None = None
    collections: list[str] | None = Field(None, min_length=1)

    def read(self, name: str) -> list[str]:
        """A file may hold several, so that a new key and an old one can both be valid for a while."""
        return (
            read_secret_file(self.key_file, f"keys.{name}.key_file")
            if self.key_file
            else [read_secret(self.key_env or "")]
        )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.key_env) == bool(self.key_file):
            raise ValueError("needs either key_env or key_file")
        return self

    @model_validator(mode="after")
    def _scope_can_be_kept(self) -> Self:
        if self.access == "admin" and EVERY_TENANT not in self.tenants:
            raise ValueError('an admin key can export or delete every tenant\'s documents, so it needs tenants = ["*"]')
        if self.access != "read" and self.principals is not None:
            raise ValueError("a key that writes can change permissions, so only a read key can be pinned to principals")
        return self


@dataclass(frozen=True, slots=True)
class Grant:
    """None stands for no restriction."""

    access: Access = Access.NONE
    tenants: frozenset[str] | None = frozenset()
    principals: frozenset[str] | None = frozenset()
    collections: frozenset[str] | None = frozenset()

    @property
    def home_tenant(self) -> str:
        """Whose queues and cache a call that names no tenant uses."""
        return min(self.tenants or [""])

    def covers(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants

    def may_use(self, collection: str) -> bool:
        return self.collections is None or collection in self.collections

    def require_collection(self, collection: str, field: str) -> None:
        if not self.may_use(collection):
            raise PermissionDeniedError(f"the key does not cover the collection {quoted(collection)}", field=field)

    def require_access(self, method: str, access: Access) -> None:
        if self.access < access:
            raise PermissionDeniedError(f"{method} needs a key with {access.name.lower()} access")

    def require_tenant(self, tenant: str) -> None:
        if holds_records(tenant):
            raise InvalidArgumentError("is reserved", field="tenant")
        if not self.covers(tenant):
            raise PermissionDeniedError(f"the key does not cover {quoted(tenant)}", field="tenant")

    def principals_for(self, stated: Sequence[str]) -> frozenset[str]:
        """A pinned key stands for its principals, or for those of them that the request states."""
        principals = frozenset(checks.names(stated, limits.PRINCIPALS, "principals"))
        if self.principals is None:
            return principals
        if not principals <= self.principals:
            raise PermissionDeniedError("the key is pinned to other principals", field="principals")
        return principals or self.principals


ADMIN = Grant(Access.ADMIN, tenants=None, principals=None, collections=None)


class Keyring:
    """With no keys, everyone who can connect is an admin."""

    def __init__(self, keys: Mapping[str, KeySettings], admin_key: str = "") -> None:
        # Looked up by digest, so the time that a lookup takes tells nothing about a key.
        self._grants = {_digest(admin_key): ADMIN} if admin_key else {}
        named = ((name, settings, key) for name, settings in keys.items() for key in set(settings.read(name)))
        for name, settings, key in named:
            if len(key) < limits.SHORTEST_KEY or not (key.isascii() and key.isprintable()):
                raise SetupError(
                    f"keys.{name}: a key must be at least {limits.SHORTEST_KEY} printable ASCII characters"
                )
            if _digest(key) in self._grants:
                raise SetupError(f"keys.{name} has the same value as another key")
            self._grants[_digest(key)] = Grant(
                Access[settings.access.upper()],
                None if EVERY_TENANT in settings.tenants else frozenset(settings.tenants),
                None if settings.principals is None else frozenset(settings.principals),
                None if settings.collections is None else frozenset(settings.collections),
            )

    @property
    def is_empty(self) -> bool:
        return not self._grants

    def become(self, other: Keyring) -> None:
        self._grants = other._grants

    def grant_for(self, authorization: str) -> Grant:
        if self.is_empty:
            return ADMIN
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("send a key in the metadata, as 'authorization: Bearer KEY'")
        grant = self._grants.get(_digest(key.strip()))
        if grant is None:
            raise UnauthenticatedError("the key is not valid")
        return grant


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
