"""Documents, and who may see them."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from shortlist.values.filters import SOURCE_FIELD, Filter, Metadata, check
from shortlist.values.locations import Location, Place
from shortlist.values.vectors import Vector

# Names a document within one request: the number of its collection there, and its id.
Key = tuple[int, str]

HEADING_SEPARATOR = " > "
CELL_SEPARATOR = " | "
_NOWHERE = Location()


class Span(NamedTuple):
    """A part of a text, by code points and without its end."""

    start: int
    end: int


@dataclass(slots=True)
class Passage:
    """What a reranker is asked about. It `is_distant` when dense recall did not place it among its first few."""

    id: str
    text: str
    heading: str = ""
    is_distant: bool = False

    @property
    def whole(self) -> str:
        return f"{self.heading}\n{self.text}" if self.heading and self.text else self.heading or self.text


@dataclass(slots=True)
class Document:
    id: str
    text: str
    title: str = ""
    source: str = ""
    section: str = ""
    origin: str = ""
    metadata: Metadata = field(default_factory=dict)
    allowed_principals: tuple[str, ...] = ()
    vector: Vector | None = field(default=None, compare=False)
    aliases: tuple[str, ...] = ()
    location: Location = _NOWHERE
    position: int | None = None
    # Only in the tenants of `values/files.py`, whose documents hold nothing else.
    record: str = ""

    @property
    def heading(self) -> str:
        is_first_heading = f"{self.section}{HEADING_SEPARATOR}".startswith(self.title + HEADING_SEPARATOR)
        return "\n".join(filter(None, ("" if is_first_heading else self.title, self.section, ", ".join(self.aliases))))

    @property
    def passage(self) -> str:
        """What is searched, embedded and reranked."""
        return self.as_passage().whole

    @property
    def place(self) -> Place | None:
        return None if self.position is None else Place(self.origin, self.source, self.position)

    @property
    def filterable(self) -> Metadata:
        """The fields that a filter can test."""
        return {**self.metadata, SOURCE_FIELD: self.source} if self.source else self.metadata

    def as_passage(self) -> Passage:
        return Passage(self.id, self.text, self.heading)

    @property
    def approximate_bytes(self) -> int:
        """Close enough to the size on the wire to end a page by."""
        labels: tuple[str, ...] = (self.id, self.source, self.section, self.origin, self.record, str(self.metadata))
        labels += self.allowed_principals
        vector_bytes = 0 if self.vector is None else self.vector.nbytes
        return len(self.passage.encode()) + len("".join(labels).encode()) + vector_bytes


# What stores and exports save as JSON. Each keeps the id and the vector in its own way.
CONTENT_FIELDS = tuple(member.name for member in fields(Document) if member.name not in ("id", "vector"))


def saved_content(document: Document) -> dict[str, Any]:
    """Those of its content fields that are set."""
    return {name: value for name in CONTENT_FIELDS if (value := getattr(document, name)) or value == 0}


@dataclass(frozen=True, slots=True)
class Scope:
    """The documents that a request may touch. `principals` is None for a writer, who sees restricted ones too."""

    tenant: str
    principals: frozenset[str] | None = frozenset()
    filter: Filter | None = None
    origin: str | None = None
    restricted_only: bool = False
    places: frozenset[Place] | None = None

    def admits(self, document: Document) -> bool:
        allowed = document.allowed_principals
        if allowed and self.principals is not None and self.principals.isdisjoint(allowed):
            return False
        if (self.restricted_only and not allowed) or self.origin not in (None, document.origin):
            return False
        if self.places is not None and document.place not in self.places:
            return False
        return self.filter is None or check(self.filter, document.filterable)


def is_blank(text: str) -> bool:
    return not text or text.isspace()
