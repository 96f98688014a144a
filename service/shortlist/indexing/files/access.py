"""Decides who may see each passage of a file. Where nobody says, nothing is opened up.

1. A caller's readers bind the file, unless they are a default. Within that, what the file says holds.
2. A passage of which nobody says anything keeps what it, or its file, had.
3. Otherwise, in a collection that has ever held restricted text or another tenant's, it is refused.
"""

from collections.abc import Iterable
from dataclasses import replace

from shortlist.values import limits
from shortlist.values.collections import AccessHistory
from shortlist.values.errors import BadInputError, quoted
from shortlist.values.files import (
    PRINCIPALS,
    TENANT,
    FileRecord,
    Principals,
    ReadFile,
    ReadOptions,
    Statement,
    Terms,
    common_readers,
    principals_of,
)

_NAME_THE_TENANT = "name its tenant in it, or pass --tenant NAME, or --tenant '' for the default"
_GIVE_READERS = "say who may read it, with `principal` or `public` in the call, or --access, --principal or --public"


class FileAccess:
    """For one version of a file. `before` is its record, brought up to date with the passages that it has."""

    def __init__(self, terms: Terms, options: ReadOptions, before: FileRecord, history: AccessHistory) -> None:
        self._terms, self._columns, self._before = terms, options.columns, before
        self._has_restricted = history.restricted and not terms.was_unrestricted
        self._has_tenants = history.other_tenants and not terms.was_single_tenant

    def check(self, read: ReadFile) -> None:
        """Refuses the whole file, before any of it is stored."""
        readers, own = self._terms.readers, self._before.tenant
        for tenant in sorted(read.tenants - {own}):
            if not self._terms.file_names_tenants or (readers and not readers.is_default):
                raise BadInputError(f"it names the tenant {quoted(tenant)}, but is being put in {quoted(own)}")
            self._terms.require_tenant(tenant)
        is_bound = readers and readers.principals and not readers.is_default
        if readers and is_bound and (others := read.principals.difference(readers.principals)):
            raise BadInputError(f"it names the reader {quoted(min(others))}, who is not among those that it was given")
        if read.needs_readers and not readers:
            raise BadInputError(f"{read.needs_readers}; {_GIVE_READERS}")

    def tenant(self, statement: Statement) -> str:
        if statement.tenant is not None:
            return statement.tenant
        if not self._terms.keeps_tenant:
            return self._before.tenant
        if TENANT in statement.roles:
            raise BadInputError("its tenant is empty; to mean the default tenant, pass --tenant ''")
        if TENANT in self._columns:
            raise BadInputError(f"it has no {self._columns[TENANT]!r} field; {_NAME_THE_TENANT}")
        if len(self._before.tenants) > 1:
            raise BadInputError(f"it names no tenant, and its file had several; {_NAME_THE_TENANT}")
        if not self._before.tenants and self._has_tenants:
            raise BadInputError(f"it is new, in a collection that has held other tenants' passages; {_NAME_THE_TENANT}")
        return next(iter(self._before.tenants), self._before.tenant)

    def principals(self, statement: Statement, earlier: Principals | None) -> Principals:
        """`earlier` is what the passage had, if it is not new."""
        readers, before = self._terms.readers, self._before
        if statement.principals:
            return statement.principals
        if readers and self._terms.overrides_stored:
            return readers.principals
        if not readers and PRINCIPALS in self._columns and PRINCIPALS not in statement.roles:
            raise BadInputError(f"it has no {self._columns[PRINCIPALS]!r} field; {_GIVE_READERS}")
        if earlier is not None:
            return earlier
        if before.principals and not before.is_mixed:
            return before.principals
        if before.is_mixed and not (readers and PRINCIPALS in statement.roles):
            raise BadInputError(f"it is new, in a file whose passages had different readers; {_GIVE_READERS}")
        if self._has_restricted and not (readers or before.public):
            raise BadInputError(f"it is new, in a collection that has held restricted passages; {_GIVE_READERS}")
        return ()


def bound_as_before(terms: Terms, before: FileRecord) -> Terms:
    """A call that gives no readers does not free a file from those that bound it."""
    given = before.given_readers
    return (
        replace(terms, readers=given)
        if not terms.readers and given and given.principals and not given.is_default
        else terms
    )


def narrowed(principals: Principals, before: FileRecord, terms: Terms) -> Principals | None:
    """For a stored passage that must gain no reader. None when it is left with none."""
    if not (readers := terms.readers):
        return principals
    default = before.given_readers.principals if before.given_readers else ()
    is_own = before.states_readers and principals not in (default, ())
    return principals if is_own and readers.is_default else common_readers(principals, readers.principals)


def with_audiences(file: FileRecord, audiences: Iterable[Principals]) -> FileRecord:
    """Its summary of readers, from those of its passages. With no passage, it remembers the readers that it had."""
    if not (distinct := set(audiences)):
        return file
    names = principals_of(name for audience in distinct for name in audience)
    is_mixed = file.is_mixed or len(distinct) > 1
    return replace(
        file, principals=names[: limits.PAGE if is_mixed else None], public=() in distinct, is_mixed=is_mixed
    )


def restated(file: FileRecord, terms: Terms) -> FileRecord:
    """Its summary of readers, where the call's take the place of all that it had."""
    if not (terms.readers and terms.overrides_stored):
        return file
    return replace(file, principals=terms.readers.principals, public=not terms.readers.principals, is_mixed=False)
