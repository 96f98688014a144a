"""A typed client for the Shortlist retrieval service."""

from shortlist_client.client import AsyncClient, Client, ShortlistError
from shortlist_client.filters import (
    all_of,
    any_of,
    equals,
    exists,
    from_source,
    from_sources_under,
    in_range,
    none_of,
    one_of,
)
from shortlist_client.values import Degradation, Document, Hit, Location, Neighbor, Reranked, RerankResult, Retrieved

__all__ = [
    "AsyncClient",
    "Client",
    "Degradation",
    "Document",
    "Hit",
    "Location",
    "Neighbor",
    "RerankResult",
    "Reranked",
    "Retrieved",
    "ShortlistError",
    "all_of",
    "any_of",
    "equals",
    "exists",
    "from_source",
    "from_sources_under",
    "in_range",
    "none_of",
    "one_of",
]
