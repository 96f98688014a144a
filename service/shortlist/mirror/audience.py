"""Decides which readers to state for a file, from its rule and from where its text has been."""

from dataclasses import dataclass

from shortlist.v1.file_pb2 import File, Readers
from shortlist.values.files import Principals, common_readers


@dataclass(frozen=True, slots=True)
class Audience:
    """`kept` is a restriction from elsewhere or from before, which a flag does not lift.

    It `is_blocked` when that and its rule leave it no reader, and `is_new` when its record has other readers.
    """

    readers: Readers | None
    kept: Principals = ()
    is_new: bool = False
    is_blocked: bool = False
    lifts: bool = False

    @property
    def principals(self) -> Principals:
        return tuple(self.readers.principals) if self.readers else ()

    @property
    def to_state(self) -> Readers | None:
        return self.readers if self.is_new else None

    def narrows(self, before: File) -> bool:
        return (
            self.is_new
            and bool(self.principals)
            and (before.public or not set(before.principals) <= set(self.principals))
        )

    def widens(self, before: File) -> bool:
        is_wider = not set(self.principals) <= set(before.principals) if self.principals else self.lifts
        return self.is_new and is_wider and bool(before.principals) and not (before.states_readers or before.public)

    def is_narrower_than_its_rule(self, before: File) -> bool:
        stays_shut = self.readers is not None and not (self.principals or self.lifts) and bool(before.principals)
        return not before.states_readers and (bool(self.kept) or stays_shut)


def audience_of(rule: Readers | None, before: File, brought: Principals, *, lifts_restrictions: bool) -> Audience:
    """`brought` is the restriction of text that has just arrived at the file's path."""

    def differs(readers: Readers | None) -> bool:
        return readers is not None and not (before.HasField("given_readers") and readers == before.given_readers)

    if rule and (lifts_restrictions or not rule.is_default):
        opens = lifts_restrictions and not rule.principals and bool(before.principals)
        return Audience(rule, is_new=differs(rule) or opens, lifts=True)
    allowed = tuple(rule.principals if rule else () if before.public else before.principals)

    def binding(restriction: Principals) -> Principals:
        return () if allowed and set(allowed) <= set(restriction) else restriction

    if not (kept := binding(brought) or binding(tuple(before.marks.kept_principals))):
        return Audience(rule, is_new=differs(rule))
    common = common_readers(allowed, kept)
    # Text that is in its place already stays with those who have it.
    is_blocked = common is None and bool(brought or not before.passages)
    readers = Readers(principals=common or (allowed if is_blocked else kept), is_default=True)
    return Audience(readers, kept, differs(readers), is_blocked)
