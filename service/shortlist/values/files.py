"""Files, who may read them, and what reading one gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shortlist.values.documents import Document
from shortlist.values.filters import Metadata

PASSAGE_TOKENS = 256
# In the problem of a row whose id another file has.
TAKEN_ID = "pass --id-prefix to keep both, or --replace"
TENANT, PRINCIPALS = ROLES = ("tenant", "principals")

# A record is a document in a tenant that no caller can name, so every store, reindex and export carries it as it is.
RECORDS = "\x1fshortlist "
FILES, FOLDERS = f"{RECORDS}files ", f"{RECORDS}folders "

# Sorted. None of them stands for everyone in the tenant.
Principals = tuple[str, ...]


def holds_records(tenant: str) -> bool:
    return tenant.startswith(RECORDS)


def principals_of(names: Iterable[str]) -> Principals:
    return tuple(sorted(set(names)))


def common_readers(one: Principals, other: Principals) -> Principals | None:
    """Those who are allowed by both. None when nobody is."""
    if not (one and other):
        return one or other
    return principals_of(set(one) & set(other)) or None


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """`columns` maps a role (id, text, title, tenant, principals) to the column that the user named for it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    plain_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    id_prefix: str = ""
    passage_tokens: int = 0
    split_rows: bool = False
    encoding: str = ""
    vector_space: str = ""

    @property
    def passage_size(self) -> int:
        return self.passage_tokens or PASSAGE_TOKENS


@dataclass(frozen=True, slots=True)
class Readers:
    """A caller's statement. One that `is_default` holds only where the file names no readers itself."""

    principals: Principals = ()
    is_default: bool = False


@dataclass(frozen=True, slots=True)
class Marks:
    etag: str = ""
    kept_principals: Principals = ()


@dataclass(frozen=True, slots=True)
class Problem:
    line: int
    message: str


@dataclass(frozen=True, slots=True)
class FileRecord:
    """The proto's `File` explains each field."""

    path: str
    tenant: str
    checksum: str = ""
    size: int = 0
    modified: str = ""
    url: str = ""
    metadata: Metadata = field(default_factory=dict)
    principals: Principals = ()
    public: bool = False
    is_mixed: bool = False
    passages: int = 0
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    reader_version: int = 0
    options: ReadOptions = ReadOptions()
    is_complete: bool = False
    tenants: tuple[str, ...] = ()
    given_readers: Readers | None = None
    states_readers: bool = False
    marks: Marks = Marks()
    former_origins: tuple[str, ...] = ()
    head_id: str = ""
    is_titled_by_name: bool = False

    def is_visible_to(self, principals: frozenset[str]) -> bool:
        is_at_home = set(self.tenants) <= {self.tenant}
        return is_at_home and (self.public or not principals.isdisjoint(self.principals))


@dataclass(frozen=True, slots=True)
class Terms:
    """What a call says of access. The proto's `FileTerms` explains the flags. `require_tenant` checks the key."""

    readers: Readers | None
    require_tenant: Callable[[str], None]
    lifts_restrictions: bool = False
    only_narrows: bool = False
    file_names_tenants: bool = False
    keeps_tenant: bool = False
    takes_ids: bool = False
    was_unrestricted: bool = False
    was_single_tenant: bool = False

    @property
    def overrides_stored(self) -> bool:
        """Whether its readers take the place of those that a passage had."""
        if not (readers := self.readers):
            return False
        return bool(readers.principals) or not readers.is_default or self.lifts_restrictions


@dataclass(frozen=True, slots=True)
class Statement:
    """What a file says of access. `tenant` is None where none is named. `roles` have a field, even an empty one."""

    tenant: str | None = None
    principals: Principals = ()
    roles: frozenset[str] = frozenset()


class FilePassage(NamedTuple):
    """A passage as its file has it, with nothing that depends on the file's name. One that `is_prose` is no row."""

    line: int
    statement: Statement
    document: Document
    is_prose: bool


@dataclass(slots=True)
class ReadFile:
    """A file that was read to its end. Its passages wait in the `spool`, in batches.

    `unread_lines` has the text of the rows that could not be read, or is None where that is not known.
    `needs_readers` is the reason, if there is one, why it cannot be stored unless the caller gives readers.
    """

    spool: Path
    passages: int = 0
    size: int = 0
    tenants: set[str] = field(default_factory=set)
    principals: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)
    bad_rows: int = 0
    unread_lines: str | None = ""
    notes: list[str] = field(default_factory=list)
    needs_readers: str = ""


class Outcome(NamedTuple):
    file: FileRecord
    embedded: int = 0
    removed: int = 0
