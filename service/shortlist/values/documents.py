"""Documents, and who may see them."""

from dataclasses import dataclass, field

from shortlist.values.filters import Filter, Metadata, matches
from shortlist.values.vectors import Vector


@dataclass(frozen=True, slots=True)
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

    @property
    def passage(self) -> str:
        """What is searched, embedded and reranked."""
        title = "" if self.section.startswith(self.title) else self.title
        return "\n".join(filter(None, (title, self.section, self.text)))

    @property
    def approximate_bytes(self) -> int:
        """Close enough to the size on the wire to end a page by."""
        labels = (self.id, self.source, self.section, self.origin, str(self.metadata), *self.allowed_principals)
        vector_bytes = 0 if self.vector is None else self.vector.nbytes
        return len(self.passage.encode()) + len("".join(labels).encode()) + vector_bytes


@dataclass(frozen=True, slots=True)
class Scope:
    """The documents that a request may touch. `principals` is None for a writer, who sees restricted ones too."""

    tenant: str
    principals: frozenset[str] | None = frozenset()
    filter: Filter | None = None
    origin: str | None = None
    restricted_only: bool = False

    def may_read(self, document: Document) -> bool:
        allowed = document.allowed_principals
        return self.principals is None or not allowed or not self.principals.isdisjoint(allowed)

    def admits(self, document: Document) -> bool:
        return (
            self.may_read(document)
            and (bool(document.allowed_principals) or not self.restricted_only)
            and self.origin in (None, document.origin)
            and (self.filter is None or matches(self.filter, document.metadata))
        )


def is_blank(text: str) -> bool:
    return not text or text.isspace()
