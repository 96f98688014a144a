"""Where in its source a passage is."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    """`page` and `line` are from 1, and 0 where they are not known."""

    page: int = 0
    line: int = 0
    anchor: str = ""

    def __bool__(self) -> bool:
        return bool(self.page or self.line or self.anchor)


@dataclass(frozen=True, slots=True)
class Place:
    """Names a passage by its position among those that share its origin and source."""

    origin: str
    source: str
    position: int

    def moved(self, by: int) -> Place:
        return Place(self.origin, self.source, self.position + by)
