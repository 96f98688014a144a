"""A typed client for the Shortlist retrieval service."""

from shortlist_client.client import AsyncClient, Client, ShortlistError
from shortlist_client.filters import all_of, any_of, equals, exists, in_range, none_of, one_of
from shortlist_client.values import Degradation, Document, Hit, Reranked, RerankResult, Retrieved

__all__ = [
    "AsyncClient",
    "Client",
    "Degradation",
    "Document",
    "Hit",
    "RerankResult",
    "Reranked",
    "Retrieved",
    "ShortlistError",
    "all_of",
    "any_of",
    "equals",
    "exists",
    "in_range",
    "none_of",
    "one_of",
]
