"""Reads the passages around the hits, within the same scope as the hits themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shortlist.resilience.guard import report_degradation, timed
from shortlist.stores.guarded import GuardedStore
from shortlist.stores.protocol import Search
from shortlist.values import limits
from shortlist.values.documents import Document
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.locations import Place
from shortlist.values.results import Degradation, Report

# Room for documents that claim the same place, as two versions of a file do while one replaces the other.
_PER_PLACE = 2
_PLACES_AT_ONCE = limits.PAGE // _PER_PLACE


async def read_surroundings(
    store: GuardedStore, search: Search, hits: Sequence[Document], reach: int, report: Report
) -> dict[Place, Document]:
    """The hits and their neighbours. Those that cannot be read in time are left out, with a degradation."""
    found = {place: hit for hit in reversed(hits) if (place := hit.place)}
    around = dict.fromkeys(place for hit in hits for place in _places_around(hit, reach))
    if not (wanted := [place for place in around if place not in found]):
        return found
    try:
        with timed(report, "neighbors"):
            for start in range(0, len(wanted), _PLACES_AT_ONCE):
                if not search.deadline.remaining:
                    raise DependencyError(Reason.DEADLINE, "there was no time to read them all")
                places = frozenset(wanted[start : start + _PLACES_AT_ONCE])
                at_places = replace(search, scope=replace(search.scope, places=places), limit=_PER_PLACE * len(places))
                documents = sorted(await store.documents_within(at_places), key=lambda document: document.id)
                found |= {place: document for document in documents if (place := document.place)}
    except DependencyError as error:
        report_degradation(report, Degradation("neighbors", store.name, error.reason, str(error)))
    return found


def neighbors_of(hit: Document, surroundings: Mapping[Place, Document], reach: int) -> list[Document]:
    return [surroundings[place] for place in _places_around(hit, reach) if place in surroundings]


def _places_around(hit: Document, reach: int) -> list[Place]:
    place = hit.place
    return [place.moved(by) for by in range(-min(reach, place.position), reach + 1) if by] if place else []
