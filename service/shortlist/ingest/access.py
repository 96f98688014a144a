"""Decides who may see a passage. What a file or a flag states holds; where neither says, nothing is opened up.

1. A statement that is unclear, or that conflicts with another, is refused (see `statements`).
2. A passage that states no access keeps what it, or its file, had.
3. Otherwise, in a collection that has ever held restricted text or another tenant's, it needs a flag.
"""

from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from shortlist.ingest.options import IngestOptions
from shortlist.ingest.statements import PRINCIPALS, TENANT, Statement
from shortlist.ingest.stats import BadInputError
from shortlist.values import limits
from shortlist.values.collections import AccessHistory
from shortlist.values.errors import quoted

Principals = tuple[str, ...]

# A flag applies to every file of a run, so the advice is never to add it to the same command.
_NAME_THE_TENANT = "state its tenant, or ingest this file by itself with --tenant NAME, or --tenant '' for the default"
_GIVE_PRINCIPALS = "state its principals, or ingest this file by itself with --principal NAME or --public"


class Audience(NamedTuple):
    tenant: str
    principals: Principals


EVERYONE = Audience("", ())


class AccessRules:
    """For one file, given the audiences that its passages had."""

    def __init__(self, options: IngestOptions, had: AbstractSet[Audience], collection: AccessHistory) -> None:
        self._options = options
        self._collection = collection
        self._tenants = {audience.tenant for audience in had}
        self._principals = {audience.principals for audience in had}

    def tenant(self, statement: Statement) -> str:
        stated, given = statement.tenant, self._options.tenant
        if stated is not None and given and stated != given:
            raise BadInputError(f"its tenant is {quoted(stated)}, but --tenant is {quoted(given)}")
        if len(stated or "") > limits.TENANT:
            raise BadInputError(f"its tenant is over {limits.TENANT} characters")
        if stated is not None or given is not None:
            return stated or given or ""
        if TENANT in statement.roles:
            raise BadInputError("its tenant is empty; to mean the default tenant, pass --tenant ''")
        if TENANT in self._options.columns:
            raise BadInputError(f"it has no {self._options.columns[TENANT]!r} field; {_NAME_THE_TENANT}")
        if len(self._tenants) == 1:
            return next(iter(self._tenants))
        if self._tenants:
            raise BadInputError(f"it names no tenant, and its file had several; {_NAME_THE_TENANT}")
        if self._collection.other_tenants:
            raise BadInputError(f"it is new, in a collection that has held other tenants' passages; {_NAME_THE_TENANT}")
        return ""

    def principals(self, statement: Statement, earlier: Principals | None, displaced: Principals) -> Principals:
        """`earlier` is what the passage had in this file. `displaced` restricted the same id in another."""
        if statement.principals or self._options.principals or self._options.public:
            return statement.principals or self._options.principals
        if PRINCIPALS in self._options.columns and PRINCIPALS not in statement.roles:
            raise BadInputError(f"it has no {self._options.columns[PRINCIPALS]!r} field; {_GIVE_PRINCIPALS}")
        if earlier is not None:
            return earlier
        # The row may have moved here, or may only share an id, so neither file's readers may be widened.
        if displaced and self._principals <= {(), displaced}:
            return displaced
        if displaced:
            raise BadInputError(f"its id had other readers than this file has; {_GIVE_PRINCIPALS}")
        if len(self._principals) == 1:
            return next(iter(self._principals))
        if self._principals:
            raise BadInputError(f"it is new, in a file whose passages had different readers; {_GIVE_PRINCIPALS}")
        if self._collection.restricted:
            raise BadInputError(f"it is new, in a collection that has held restricted passages; {_GIVE_PRINCIPALS}")
        return ()


def audience_of(tenant: str, principals: Iterable[str]) -> Audience:
    return Audience(tenant, tuple(sorted(set(principals))))


def worth_remembering(lost: AbstractSet[Audience], remaining: AbstractSet[Audience]) -> list[Audience]:
    """Those of the audiences that a file has lost without which rule 2 would decide otherwise."""
    remembered: list[Audience] = []
    tenants, principals = {audience.tenant for audience in remaining}, {audience.principals for audience in remaining}
    for audience in sorted(lost - {EVERYONE}):
        changes_tenants = len(tenants) < 2 and audience.tenant not in tenants
        changes_principals = len(principals) < 2 and audience.principals not in principals
        if changes_tenants or changes_principals:
            remembered.append(audience)
            tenants.add(audience.tenant)
            principals.add(audience.principals)
    return remembered
